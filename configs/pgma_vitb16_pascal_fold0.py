_base_ = "pgma_rn50_pascal_fold0.py"

model = dict(model=dict(type="pgma-vitb16"))
work_dir = "runs/pgma_vitb16_pascal_fold0"
