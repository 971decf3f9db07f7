_base_ = "pgma_rn50_pascal_fold0.py"

model = dict(model=dict(type="pgma-in1k-rn50"))
work_dir = "runs/pgma_in1k_rn50_pascal_fold0"
