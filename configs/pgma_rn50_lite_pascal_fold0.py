_base_ = "pgma_rn50_pascal_fold0.py"

model = dict(model=dict(type="pgma-rn50-lite"))
work_dir = "runs/pgma_rn50_lite_pascal_fold0"
