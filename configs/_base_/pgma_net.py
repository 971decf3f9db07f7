"""PGMA-Net's training: about a million episodes, in batches of six."""

model = dict(
    type="Learner",
    model=dict(type="pgma-rn50"),
    loss=[dict(type="dice", weight=0.5), dict(type="cross_entropy", weight=0.5)],
    tasks=dict(fss=0.5, zss=0.13, coseg=0.13, random=0.24),
    task_a_step=True,
)
train_cfg = dict(type="EpisodeLoop", max_iters=166_000, val_interval=5_000)
optim_wrapper = dict(
    optimizer=dict(type="AdamW", lr=1e-3, weight_decay=0.01), clip_grad=dict(max_norm=5.0)
)
