_base_ = "protoformer_rn50_pascal_fold0.py"

model = dict(model=dict(type="protoformer-rn101"))
work_dir = "runs/protoformer_rn101_pascal_fold0"
