_base_ = ["_base_/runtime.py", "_base_/protoformer.py", "_base_/pascal5i.py"]

train_dataloader = dict(batch_size=32, dataset=dict(augment=False), collate_fn=dict(sizes=[473]))
work_dir = "runs/protoformer_rn50_pascal_fold0"
