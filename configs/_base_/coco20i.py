"""COCO-20i, fold 0. Validation is on held-out training images, never on the test fold."""

data = dict(type="coco20i", root="{{$COCO:data/coco}}", split="train", fold=0)

train_dataloader = dict(
    dataset=dict(type="TrainingEpisodes", data=data, hold_out=0.1, lazy=True),
    sampler=dict(type="InfiniteSampler", shuffle=False),
    collate_fn=dict(type="collate_episodes"),
    num_workers=4,
)
val_dataloader = dict(
    dataset=dict(type="ValidationEpisodes", data=data, hold_out=0.1, episodes=300),
    sampler=dict(type="DefaultSampler", shuffle=False),
    collate_fn=dict(type="collate_episodes"),
)
del data
