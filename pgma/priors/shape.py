"""What kind of region the examples mark."""

import torch
from torch import Tensor

from pgma.maps import EPSILON, mean_over_shots, resize, unit_vectors, widen
from pgma.needs import Known, Mask, Support
from pgma.priors.base import Prior
from pgma.registry import PRIORS


@PRIORS.register("shape")
class ShapePrior(Prior):
    """Five constant maps that tell objects from parts, backgrounds and thin lines.

    They are the mask's size, how well it fills the cells it touches, how sharp it is, how much
    of the image's edge it covers, and how like its surroundings it looks.
    """

    width = 5

    def __init__(self, *, layer: str) -> None:
        super().__init__()
        self.needs = (Support(layer), Mask(), Known(layer))

    def forward(self, support: Tensor, mask: Tensor, known: Tensor) -> Tensor:
        cells = resize(mask, support.shape[-2:])

        def fill(coverage: Tensor) -> Tensor:
            return coverage.square().sum(dim=(2, 3)) / coverage.sum(dim=(2, 3)).clamp(min=EPSILON)

        edge = torch.cat([cells[..., 0, :], cells[..., -1, :], cells[..., 0], cells[..., -1]], -1)
        around = (torch.max_pool2d(cells, 5, 1, 2) - torch.max_pool2d(cells, 3, 1, 1)) * known
        vectors = widen(unit_vectors(support))
        inner, outer = ((vectors * where[..., None]).sum(dim=(2, 3)) for where in (cells, around))
        likeness = torch.cosine_similarity(inner, outer, dim=-1, eps=1e-4)
        size = cells.mean(dim=(2, 3)).sqrt()
        each = torch.stack([size, fill(cells), fill(mask), edge.mean(dim=-1), likeness], dim=-1)
        return mean_over_shots(each, mask).clamp(0, 1)[..., None, None]
