"""The models that the papers' experiments train, and the tables that score them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pgma.models import RECIPES
from pgma.tasks import Task

PHOTOS = {"voc": 3, "coco": 2}
# For a few images, and minutes on a GPU.
SHORT = {
    "optimizer": "muon",
    "learning_rate": 3e-3,
    "schedule": "cosine",
    "batch_size": 10,
    "both_ways": True,
    "augment": {"scale": 0.4, "stretch": 0.2, "shift": 0.12, "light": 0.2, "noise": 25},
    "hold_out": 0,
    "validations": 1,
}
# A pool assembles each episode once, and so can only flip it.
POOLED = {"batch_size": 6, "both_ways": False, "augment": True, "task_a_step": False}
# A shipped model's defaults, in place of its paper's long schedule.
FINE_TUNING = {
    "steps": 300,
    "batch_size": 6,
    "optimizer": "muon",
    "learning_rate": 1e-3,
    "schedule": "cosine",
}


@dataclass(frozen=True)
class Run:
    """A recipe with its `changes`, and how its training differs from the usual.

    A short run takes `steps`, and `short` replaces some of `SHORT`. `images` is the share of the
    images that it gets. `mix` weighs the data. A run with a `start` fine-tunes that run.
    """

    recipe: str = "pgma-rn50"
    changes: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    short: Mapping[str, Any] = field(default_factory=dict)
    steps: int = 6000
    images: float = 1.0
    mix: Mapping[str, float] = field(default_factory=lambda: PHOTOS)
    start: str | None = None


def _brief(**fields: Any) -> Run:
    return Run(steps=400, **fields)


def _high_order(**options: bool) -> Run:
    usual = RECIPES["pgma-rn50"].options
    changed = {name: {**usual[name], **options} for name in usual if "high_order" in name}
    return _brief(changes={"options": {**usual, **changed}})


_NAMES = {"tasks": {"zss": 1}}
RUNS = {
    "pgma-rn50": Run(),
    "pgma-vitb16": Run("pgma-vitb16", steps=1000),
    "pgma-rn50-lite": Run("pgma-rn50-lite", steps=1000),
    "protoformer-rn50": Run("protoformer-rn50", steps=1000, short={"batch_size": 6}),
    "names": Run(settings=_NAMES, short={"learning_rate": 1e-3}, steps=300, start="pgma-rn50"),
    "text-prior": _brief(changes={"pairs": ["text"]}, settings=_NAMES),
    "coco-only": _brief(mix={"coco": 1}),
    "briefest": Run(steps=100),
    "brief": _brief(),
    "all-images": Run(steps=1000),
    "third-of-images": Run(steps=1000, images=0.33),
    "tenth-of-images": Run(steps=1000, images=0.1),
    "as-written": _high_order(residual=False, by_query=False),
    "papers-roles": _high_order(by_query=False),
    "papers-augmentation": _brief(short={"augment": True}),
    "with-fields": _brief(mix=PHOTOS | {"fields": 1.25}),
    "no-drop": _brief(settings={"tasks": {"fss": 1}}),
    "no-hierarchy": _brief(changes={"layers": ["stage3.6", "stage4.3"]}),
    "no-dice": _brief(settings={"dice": 0, "cross_entropy": 1}),
    "no-cross-entropy": _brief(settings={"dice": 1, "cross_entropy": 0}),
}
SHIPPED = ("pgma-rn50", "protoformer-rn50")


def _masked(priors: list[str], *orders: str) -> Task:
    on_support = ["mask", "support_text"] if "prototype" in priors else []
    pairs: list[Any] = [*priors]
    for order in orders:
        pairs += [(prior, f"{order}self") for prior in priors]
        pairs += [(prior, f"{order}cross") for prior in on_support]
    return Task("row", pairs, examples="mask" if on_support else "none")


type Table = dict[str, tuple[str, dict[str, Any]]]
"""For each row, a run and the options that `pgma.evaluate` scores it with."""


def _runs(*names: str) -> Table:
    return {name: (name, {}) for name in names}


def _scored(run: str, rows: Mapping[str, dict[str, Any]]) -> Table:
    return {title: (run, options) for title, options in rows.items()}


_SHOTS: dict[str, dict[str, Any]] = {"1 shot": {}, "5 shots": {"shots": 5}}
_ORDERS = {"": [], ", A": [""], ", A'": ["high_order_"], ", A and A'": ["", "high_order_"]}
_PRIORS = {"text": ["text"], "text and support": ["text", "prototype"]}
TABLES: dict[str, Table] = {
    "tasks": _scored("pgma-rn50", _SHOTS | {x: {"task": x} for x in ("zss", "bbox", "coseg")}),
    "zss": {"names": ("names", {"task": "zss"})},
    "cross-domain": _runs("coco-only"),
    "recipes": _runs("pgma-vitb16", "pgma-rn50-lite"),
    "protoformer": _scored("protoformer-rn50", _SHOTS),
    "noise": _scored("pgma-rn50", {f"noise of {n}": {"noise": n} for n in (25, 10, 50)}),
    "masks": _scored("pgma-rn50", {f"grown by {n}": {"grow_masks": n} for n in (-20, 20, -10, 10)}),
    "table6": _scored(
        "pgma-rn50",
        {
            title + suffix: {"task": _masked(priors, *orders)}
            for title, priors in _PRIORS.items()
            for suffix, orders in _ORDERS.items()
        },
    ),
    "table7": _runs("brief", "no-drop", "no-hierarchy", "no-dice", "no-cross-entropy"),
    "gap": _runs(
        "briefest", "brief", "all-images", "pgma-rn50", "third-of-images", "tenth-of-images"
    )
    | {"text-prior": ("text-prior", {"task": "zss"})},
    "design": _runs("brief", "as-written", "papers-roles", "papers-augmentation", "with-fields"),
}
