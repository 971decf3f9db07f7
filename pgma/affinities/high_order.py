"""PGMA-Net's learnt affinities, which attend from one affinity's rows to another's."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from pgma.affinities.base import Affinity
from pgma.affinities.cross import masked_vectors
from pgma.maps import dot_products, mask_on_grid, resize, widen
from pgma.needs import Either, Mask, Need, Output, Step, Support
from pgma.registry import AFFINITIES

# A row of an affinity is the attention's feature vector, which ties the weights to one grid.
GRID = 12
WIDTH = GRID * GRID


class _Block(nn.Module):
    def __init__(self, heads: int, hidden: int, residual: bool) -> None:
        super().__init__()
        self.heads, self.residual = heads, residual
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, hidden), nn.GELU(), nn.Linear(hidden, WIDTH))

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        q = rearrange(self.query(x), "b n (h d) -> b h n d", h=self.heads)
        k, v = rearrange(self.key_value(memory), "b n (x h d) -> x b h n d", x=2, h=self.heads)
        # With so few positions, the fused kernel's backward pass takes twice as long as this.
        weights = (q * q.shape[-1] ** -0.5 @ k.mT).softmax(dim=-1)
        attended = self.merge(rearrange(weights @ v, "b h n d -> b n (h d)"))
        x = self.norm((x + attended if self.residual else attended).to(self.norm.weight.dtype))
        return x + self.feed(x) if self.residual else self.feed(x)


def _on_grid(affinity: Tensor) -> Tensor:
    """An affinity as (B, K, query position, source position) on the fixed grid."""
    affinity = resize(affinity, (GRID, GRID))
    affinity = resize(rearrange(affinity, "b h w k y x -> b k (y x) h w"), (GRID, GRID))
    return rearrange(affinity, "b k source h w -> b k (h w) source")


def _masked_self_affinity(support: Tensor, mask: Tensor) -> Tensor:
    support = resize(support, (GRID, GRID))
    vectors = masked_vectors(support, mask_on_grid(mask, support))
    flat = rearrange(vectors, "b k h w c -> (b k) (h w) c")
    return dot_products(flat, flat).unflatten(0, vectors.shape[:2])


def _own_support(affinity: Tensor, text_prior: Tensor) -> Tensor:
    return affinity * resize(text_prior, (GRID, GRID)).flatten(2)[:, :, None]


class _HighOrder(Affinity):
    """Without `residual` and `by_query`, the blocks are the paper's: `FFN(LN(MHA(Q, K, V)))`.

    `residual` adds each step's input to its output, and the plain affinity to the result.
    `by_query` makes the cross-affinity's row for each query position the attention's QUERY.
    """

    def __init__(
        self,
        *,
        layer: str,
        blocks: int = 2,
        heads: int = 8,
        hidden: int = 96,
        residual: bool = True,
        by_query: bool = True,
    ) -> None:
        super().__init__()
        self.needs, self.residual, self.by_query = self.needs_on(layer), residual, by_query
        self.blocks = nn.ModuleList(_Block(heads, hidden, residual) for _ in range(blocks))

    @abstractmethod
    def needs_on(self, layer: str) -> tuple[Need, Need]:
        """A cross-affinity and a self-affinity, each (B, K, position, source position)."""

    def attend(self, rows: Tensor, memory: Tensor, plain: Tensor) -> Tensor:
        """The affinity that the QUERY `rows` read from the KEY and VALUE `memory`."""
        x, memory = rows.flatten(0, 1), memory.expand_as(rows).flatten(0, 1)
        for block in self.blocks:
            x = block(x, memory)
        x = (x if self.by_query else x.mT).unflatten(0, rows.shape[:2])
        scores = torch.sigmoid(x + F.layer_norm(widen(plain), (WIDTH,)) if self.residual else x)
        return rearrange(scores, "b k (h w) (y x) -> b h w k y x", h=GRID, y=GRID)


@AFFINITIES.register("high_order_cross")
class HighOrderCrossAffinity(_HighOrder):
    """The cross-affinity, refined by the examples' self-affinity (equation 6)."""

    def needs_on(self, layer: str) -> tuple[Need, Need]:
        cross = Step(_on_grid, Output("affinity", "cross", layer=layer))
        return cross, Step(_masked_self_affinity, Support(layer), Mask(layer))

    def forward(self, cross: Tensor, within_support: Tensor) -> Tensor:
        rows, memory = (cross, within_support) if self.by_query else (within_support, cross)
        return self.attend(rows, memory, plain=cross)


@AFFINITIES.register("high_order_self")
class HighOrderSelfAffinity(_HighOrder):
    """The self-affinity, refined by the high-order cross-affinity (equation 7).

    With no example, the query is its own support, masked by its text prior.
    """

    source = "query"

    def needs_on(self, layer: str) -> tuple[Need, Need]:
        within = Step(_on_grid, Output("affinity", "self", layer=layer))
        cross = Either(
            Step(_on_grid, Output("affinity", "high_order_cross", layer=layer)),
            Step(_own_support, within, Output("prior", "text")),
        )
        return cross, within

    def forward(self, cross: Tensor, within_query: Tensor) -> Tensor:
        return self.attend(cross if self.by_query else cross.mT, within_query, plain=within_query)
