_base_ = "pgma_rn50_pascal_fold0.py"

model = dict(model=dict(type="pgma-rn101"))
work_dir = "runs/pgma_rn101_pascal_fold0"
