"""A new affinity: the self-affinity, less a penalty for distance, so that priors spread locally."""

import torch
from skimage import data

import pgma
import pgma.testing
from pgma.affinities import Affinity
from pgma.needs import Output
from pgma.registry import AFFINITIES
from pgma.tasks import Task


@AFFINITIES.register("nearby")
class Nearby(Affinity):
    source = "query"

    def __init__(self, *, layer, penalty=0.5):
        super().__init__()
        self.penalty = penalty
        self.needs = (Output("affinity", "self", layer=layer),)

    def forward(self, cosines):  # (B, h, w, 1, h, w)
        axes = [torch.linspace(0, 1, side, device=cosines.device) for side in cosines.shape[1:3]]
        places = torch.cartesian_prod(*axes)
        return cosines - self.penalty * torch.cdist(places, places).view(cosines.shape[1:])


if __name__ == "__main__":
    pgma.testing.check("nearby")
    model = pgma.compose(Task("local text", [("text", "nearby")]))
    print(model.prompt("cat")(data.chelsea()))
