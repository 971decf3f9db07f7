"""A linear classifier fitted to the examples."""

from collections.abc import Sequence

import torch
from einops import rearrange
from torch import Tensor

from pgma.maps import unit_vectors, widen
from pgma.needs import Known, Mask, Query, Step, Support
from pgma.priors.base import Prior
from pgma.registry import PRIORS


@PRIORS.register("ridge")
class RidgePrior(Prior):
    """A ridge regression from the examples' features to their masks, applied to the query.

    It picks out whichever features tell the target from its surroundings, so it holds up far
    from everyday photos. `balance` is how far a small target is weighted up: 1 gives it as much
    weight as the background. With `unit=False`, features keep their length. With `centred`, each
    image's mean feature is taken off first, and with it much of its light and style.
    """

    def __init__(
        self,
        *,
        layers: Sequence[str],
        penalty: float = 4e-3,
        balance: float = 0.5,
        unit: bool = True,
        centred: bool = False,
    ) -> None:
        super().__init__()
        self.penalty, self.balance, self.unit, self.centred = penalty, balance, unit, centred
        support = Step(self.vectors, *map(Support, layers))
        self.needs = (
            Step(self.vectors, *map(Query, layers)),
            Step(self.fit, support, Mask(layers[0]), Known(layers[0])),
        )

    def vectors(self, *features: Tensor) -> Tensor:
        """The layers, which share one grid, side by side: (..., h, w, C)."""
        each = [unit_vectors(one) if self.unit else one.movedim(-3, -1) for one in features]
        vectors = widen(torch.cat(each, dim=-1))
        return vectors - vectors.mean(dim=(-3, -2), keepdim=True) if self.centred else vectors

    def fit(self, vectors: Tensor, mask: Tensor, known: Tensor) -> Tensor:
        """The weights, then the intercept: (B, C + 1)."""
        return self.solve(vectors, *self.balanced(mask, known))[..., 0]

    def balanced(self, mask: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's label and weight once a small target is weighted up: both (B, N, 1)."""
        y, known = (rearrange(z, "b k h w -> b (k h w) 1") for z in (mask, known.maximum(mask)))
        # The floor leaves something to fit where nothing is known.
        known = known.clamp(min=1e-6)
        share = y.mean(dim=1, keepdim=True) / known.mean(dim=1, keepdim=True)
        share = share.clamp(1e-4, 1 - 1e-4)
        marked = y * share**-self.balance
        weight = marked + (known - y) * (1 - share) ** -self.balance
        return marked / weight, weight

    def solve(self, vectors: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """For (B, N, T) labels, the weights and then the intercept: (B, C + 1, T)."""
        x = rearrange(vectors, "b k h w c -> b (k h w) c")
        weight = weight / weight.sum(dim=1, keepdim=True).clamp(min=1e-12)
        with torch.autocast(x.device.type, enabled=False):
            x_mean, y_mean = ((each * weight).sum(dim=1, keepdim=True) for each in (x, y))
            x, y = (x - x_mean) * weight.sqrt(), (y - y_mean) * weight.sqrt()
            gram = x.mT @ x + self.penalty * torch.eye(x.shape[-1], device=x.device)
            slope = torch.cholesky_solve(x.mT @ y, torch.linalg.cholesky_ex(gram).L)
            return torch.cat([slope, y_mean - x_mean @ slope], dim=1)

    def forward(self, vectors: Tensor, fitted: Tensor) -> Tensor:
        with torch.autocast(vectors.device.type, enabled=False):
            score = (vectors.flatten(1, 2) @ fitted[:, :-1, None])[..., 0] + fitted[:, -1:]
        return torch.sigmoid((score - 0.5) * 4).unflatten(1, vectors.shape[1:3])[:, None]
