_base_ = "pgma_rn50_pascal_fold0.py"

train_dataloader = dict(dataset=dict(data=dict(fold=3)))
val_dataloader = dict(dataset=dict(data=dict(fold=3)))
work_dir = "runs/pgma_rn50_pascal_fold3"
