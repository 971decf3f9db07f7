"""Give `base` a prior on a ResNet's features, train it with a moving average, and ablate it.

python examples/second_backbone.py TRAINING_LABELS TEST_LABELS [STEPS]
tensorboard --logdir runs/texture
"""

import sys

import torch

import pgma
from pgma.maps import masked_mean
from pgma.needs import Mask, Query, Step, Support
from pgma.priors import Prior
from pgma.registry import PRIORS


@PRIORS.register("texture")
class Texture(Prior):
    """The cosine with the examples' mean feature, early in a convolutional network."""

    def __init__(self, *, features="cnn.level3"):
        super().__init__()
        self.needs = (Query(features), Step(masked_mean, Support(features), Mask(features)))

    def forward(self, query, prototype):  # (B, C, h, w) and (B, C)
        return torch.cosine_similarity(query, prototype[..., None, None]).clamp(0, 1)[:, None]


cnn = dict(type="timm", name="resnet18", size=224)
model = pgma.load("base").extend("texture", ("texture", "self"), backbones={"cnn": cnn})
pgma.train(
    model,
    sys.argv[1],
    "runs/texture",
    steps=int(sys.argv[3]) if len(sys.argv) > 3 else 300,
    hooks=[dict(type="EMAHook", momentum=0.05)],
    visualizer=dict(vis_backends=[dict(type="TensorboardVisBackend")]),
)
print(pgma.ablate(model, sys.argv[2], pairs=["texture", ("texture", "self")], episodes=20))
