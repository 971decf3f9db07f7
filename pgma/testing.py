"""The contracts of priors, affinities, assemble units and decoders, as Hypothesis tests.

`check("my_prior")` runs on generated tensors, and loads no backbone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch import Tensor

from pgma.assemble import GAU
from pgma.decoders import Channel
from pgma.errors import PgmaError, unknown_name
from pgma.models.backbones import Backbones
from pgma.models.graph import Graph
from pgma.models.plan import Node, compute
from pgma.models.recipe import Recipe
from pgma.needs import KnownMarks, Marks, Need, Output, Query, Support, Text, Words
from pgma.registry import AFFINITIES, ASSEMBLERS, DECODERS, PRIORS
from pgma.tasks import EVERYTHING, Pair

WIDTH = 16
# Min-max scaling magnifies rounding on a map that is nearly constant.
TOLERANCE = 0.02


class ContractError(AssertionError):
    """A component broke its contract. The message says which part."""


def _require(holds: Any, contract: str) -> None:
    if not holds:
        raise ContractError(contract)


def _alike(one: Tensor, other: Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one, other, atol=TOLERANCE, rtol=TOLERANCE)


def _require_map(maps: Tensor) -> None:
    _require(maps.isfinite().all(), "values must be finite, even for constant or empty inputs")
    _require(maps.min() >= 0 and maps.max() <= 1 + 1e-6, "values must lie in [0, 1]")


@dataclass(frozen=True)
class Case:
    """The shapes and kinds of one set of inputs."""

    batch: int
    shots: int
    grid: tuple[int, int]
    support_grid: tuple[int, int]
    features: str
    masks: tuple[str, ...]
    seed: int

    def make(self, leaf: object) -> Tensor:
        match leaf:
            case Query(layer):
                grid = (1, 1) if layer.endswith("global") else self.grid
                return self._features(self.batch, WIDTH, *grid)
            case Support(layer):
                grid = (1, 1) if layer.endswith("global") else self.support_grid
                return self._features(self.batch, self.shots, WIDTH, *grid)
            case Marks():
                masks = [self._mask(kind) for kind in self.masks[: self.shots]]
                return torch.stack(masks, dim=1)
            case KnownMarks():
                kinds = self.masks[::-1] if self.seed % 2 else ("full",) * 3
                return torch.stack([self._mask(kind) for kind in kinds[: self.shots]], dim=1)
            case Text():
                return torch.nn.functional.normalize(torch.randn(self.batch, WIDTH), dim=-1)
        assert isinstance(leaf, Words)
        words = torch.randn(self.batch, len(leaf.words), WIDTH)
        return torch.nn.functional.normalize(words, dim=-1)

    def _features(self, *shape: int) -> Tensor:
        if self.features == "random":
            return torch.randn(shape) * 3
        return torch.full(shape, 0.0 if self.features == "zero" else 0.7)

    def _mask(self, kind: str) -> Tensor:
        mask = torch.full((self.batch, 24, 24), float(kind == "full"))
        if kind == "speck":
            mask[:, 5, 17] = 0.01
        return (torch.rand_like(mask) > 0.63).float() if kind == "random" else mask


_GRIDS = st.tuples(st.integers(1, 14), st.integers(1, 14))
_CASES = st.builds(
    Case,
    batch=st.integers(1, 3),
    shots=st.integers(1, 3),
    grid=_GRIDS,
    support_grid=_GRIDS,
    features=st.sampled_from(["random", "random", "random", "constant", "zero"]),
    masks=st.tuples(*[st.sampled_from(["random", "empty", "full", "speck"])] * 3),
    seed=st.integers(0, 1000),
)


class _Bench:
    """Feeds needs with generated tensors: as made, with the examples reversed, and one alone."""

    def __init__(self, needs: list[Need]) -> None:
        backbones = {"visual": "dinov2", "text": "clip-vit"}
        recipe = Recipe(name="test", backbones=backbones, pairs=(), layers=["first", "second"])
        graph = Graph(recipe, Backbones(backbones))
        self.nodes: list[Any] = [graph.resolve(need, EVERYTHING) for need in needs]
        graph.eval()

    def run(self, case: Case) -> list[list[Tensor]]:
        leaves = sorted({leaf for n in self.nodes for leaf in n.leaves}, key=lambda n: repr(n.leaf))
        made: dict[Node, Tensor] = {node: case.make(node.leaf) for node in leaves}
        reverse = {
            n: x.flip(1) if isinstance(n.leaf, Support | Marks | KnownMarks) else x
            for n, x in made.items()
        }
        alone = {node: each[-1:] for node, each in made.items()}
        return [[compute(n, values) for n in self.nodes] for values in (made, reverse, alone)]


_ORDER = "the order of the examples must change nothing"
_BATCH = "an item's output must not depend on the rest of its batch"


def _prior(name: str, options: dict[str, Any]) -> Callable[[Case], None]:
    bench = _Bench([Output("prior", name, **options)])
    prior = bench.nodes[0].function

    def test(case: Case) -> None:
        (maps,), (reverse,), (alone,) = bench.run(case)
        on_support = prior.side == "support"
        leading = (case.batch, *[case.shots] * on_support, prior.width)
        axes = "B, K, width, h, w" if on_support else "B, width, h, w"
        _require(maps.shape[:-2] == leading, f"the shape must be ({axes}), not {tuple(maps.shape)}")
        _require_map(maps)
        _require(_alike(maps, reverse.flip(1) if on_support else reverse), _ORDER)
        _require(_alike(maps[-1:], alone), _BATCH)

    return test


def _affinity(name: str, options: dict[str, Any]) -> Callable[[Case], None]:
    bench = _Bench([Output("affinity", name, **options)])
    on_query = bench.nodes[0].function.source == "query"

    def test(case: Case) -> None:
        (scores,), (reverse,), (alone,) = bench.run(case)
        fits = scores.ndim == 6 and len(scores) == case.batch
        fits = fits and scores.shape[3] in (case.shots, 1 if on_query else case.shots)
        _require(fits, f"the shape must be (B, h, w, K, hs, ws), not {tuple(scores.shape)}")
        _require(
            scores.isfinite().all(), "scores must be finite, even for constant or empty inputs"
        )
        _require_weights(GAU().weigh(scores))
        _require(_alike(scores, reverse.flip(3)), _ORDER)
        _require(_alike(scores[-1:], alone), _BATCH)

    return test


def _require_weights(weights: Tensor) -> None:
    total = weights.sum(dim=(3, 4, 5))
    _require(torch.allclose(total, torch.ones_like(total), atol=1e-4), "weights must sum to one")


def _assembler(name: str, options: dict[str, Any]) -> Callable[[Case], None]:
    unit = ASSEMBLERS.build(name, **options).eval()
    bench = _Bench([Output("affinity", "cross"), Output("prior", "mask")])

    def test(case: Case) -> None:
        (affinity, masks), reverse, alone = bench.run(case)
        _require_weights(unit.weigh(affinity))
        maps = unit(affinity, torch.cat([masks, torch.rand_like(masks)], dim=2))
        shape = (case.batch, 2, *case.grid)
        _require(maps.shape == shape, f"the shape must be (B, P, h, w), not {tuple(maps.shape)}")
        _require_map(maps)
        _require(_alike(maps[:, :1], unit(affinity, masks)), "priors must not affect each other")
        _require(_alike(maps[:, :1], unit(*reverse)), _ORDER)
        _require(_alike(maps[-1:, :1], unit(*alone)), _BATCH)

    return test


def _decoder(name: str, options: dict[str, Any]) -> Callable[[Case], None]:
    channels = [Channel(Pair("text"), None, 1), Channel(Pair("nearest"), "first", 3)]
    decoder = DECODERS.build(
        name, channels=channels, shapes=lambda _: (WIDTH, 16), **options
    ).eval()
    # A new decoder may start with silent branches, which would hide their faults.
    for parameter in decoder.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    bench = _Bench([Output("prior", "text"), Output("prior", "nearest"), *decoder.needs])

    def test(case: Case) -> None:
        runs = bench.run(case)
        for kept in ((0, 1), (0,), (1,)):
            (logits, presence), reverse, alone = (
                decoder([each[i] if i in kept else None for i in (0, 1)], *each[2:])
                for each in runs
            )
            fits = (
                logits.ndim == 3 and len(logits) == case.batch and presence.shape == (case.batch,)
            )
            _require(fits, f"logits must be (B, H, W) and presence (B,), not {tuple(logits.shape)}")
            _require(logits.isfinite().all() and presence.isfinite().all(), "logits must be finite")
            if case.features == "random":
                _require(_alike(logits, reverse.logits), _ORDER)
                _require(_alike(logits[-1:], alone.logits), _BATCH)

    return test


_KINDS = [(PRIORS, _prior), (AFFINITIES, _affinity), (ASSEMBLERS, _assembler), (DECODERS, _decoder)]


def check(name: str, *, cases: int = 25, **options: Any) -> None:
    """Test the registered component of this name, built with `options`.

    It raises `ContractError` with the contract that broke, and the smallest case that shows it.
    """
    matches = [(registry, make) for registry, make in _KINDS if name in registry.names()]
    if not matches:
        raise unknown_name(
            "component", name, [n for registry, _ in _KINDS for n in registry.names()]
        )
    for registry, make in matches:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.manual_seed(0)
            _run(f"The {registry.name} {name!r}", make(name, options), cases)


def _run(title: str, test: Callable[[Case], None], cases: int) -> None:
    quick = settings(
        max_examples=cases,
        derandomize=True,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )

    @quick
    @given(_CASES)
    def holds(case: Case) -> None:
        torch.manual_seed(case.seed)
        try:
            test(case)
        except ContractError as error:
            raise ContractError(f"{title} broke its contract: {error}. {case}") from None
        except (RuntimeError, IndexError, PgmaError) as error:
            raise ContractError(
                f"{title} must work on any grid, but raised {error}. {case}"
            ) from error

    holds()
