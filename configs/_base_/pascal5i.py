"""PASCAL-5i, fold 0. Validation is on held-out training images, never on the test fold."""

data = dict(type="pascal5i", root="{{$VOC2012:data/VOC2012}}", split="train", fold=0)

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
