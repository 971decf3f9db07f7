"""ProtoFormer's training: 60 epochs of about 10,000 images, in batches of 32."""

model = dict(type="Learner", model=dict(type="protoformer-rn50"), loss="dice", tasks=dict(fss=1.0))
train_cfg = dict(type="EpisodeLoop", max_iters=19_000, val_interval=1_000)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.0), clip_grad=dict(max_norm=5.0)
)
