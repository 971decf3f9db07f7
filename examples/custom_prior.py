"""A new prior on DINOv2's features, checked against its contract and drawn in an episode."""

import torch
from skimage import data

import pgma
import pgma.testing
from pgma.needs import Mask, Output
from pgma.priors import Prior
from pgma.registry import PRIORS
from pgma.tasks import FSS


@PRIORS.register("top_matches")
class TopMatches(Prior):
    """The share of a position's closest matches that lie on the target."""

    def __init__(self, *, layer, count=8):
        super().__init__()
        self.count = count
        self.needs = (Output("affinity", "cross", layer=layer), Mask(layer))

    def forward(self, affinity, mask):  # (B, h, w, K, hs, ws) and (B, K, hs, ws)
        scores = affinity.flatten(3)
        cut = scores.topk(min(self.count, scores.shape[-1])).values[..., -1:]
        close = (scores >= cut).float()
        return (torch.einsum("bhwn,bn->bhw", close, mask.flatten(1)) / close.sum(-1))[:, None]


if __name__ == "__main__":
    pgma.testing.check("top_matches")
    left, right, _ = data.stereo_motorcycle()
    target = pgma.Target(examples=[pgma.Example(left, box=(115, 75, 690, 450))])
    segmenter = pgma.load("free").prompt(target, task=FSS.add("top_matches"))
    pgma.explain(segmenter, right).draw().save("explanation.png")
    print(segmenter(right))
