_base_ = ["_base_/runtime.py", "_base_/pgma_net.py", "_base_/coco20i.py"]

train_dataloader = dict(batch_size=6, collate_fn=dict(sizes=[384]))
work_dir = "runs/pgma_rn50_coco_fold0"
