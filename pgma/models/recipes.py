"""The named recipes."""

from dataclasses import replace

from pgma.models.paper_recipes import PAPER_RECIPES
from pgma.models.recipe import Recipe, pairs_and_presets
from pgma.tasks import PairLike

# Before they are fitted, these take the reading that best overlaps a region, if it does so well.
_REDRAWING = (10.0, 0, 0, 3, 0, 0, *[6, 0, 0, 0, 0, -2] * 2)
_FINE_TUNING = {
    "steps": 300,
    "batch_size": 8,
    "optimizer": "muon",
    "learning_rate": 1e-3,
    "schedule": "cosine",
    "pool": 400,
    "shots": [1, 1, 1, 1, 1, 1, 1, 2, 3, 5],
    "tasks": {"fss": 0.4, "unnamed": 0.3, "zss": 0.16, "bbox": 0.07, "coseg": 0.07},
    "absent": 0.2,
    "wrong_names": 0.12,
}


def free() -> Recipe:
    """No training: the assembled channels, fused by a fixed rule."""
    by_name: list[PairLike] = ["text", ("guided_text", "self")]
    return Recipe(
        name="free",
        backbones={"visual": "dinov2", "text": "clip-vit"},
        layers=["block12"],
        **pairs_and_presets(
            by_name, every=[*by_name, ("mask", "cross"), "ridge", ("ridge", "self")]
        ),
        assembler={"type": "gau", "temperature": 0.08, "minmax": False, "joint": True},
        options={
            "text": {"features": "text.attended"},
            "support_text": {"features": "text.attended", "minmax": True},
            "guided_text": {"features": "text.attended"},
        },
        least_name_recall=0.02,
        stand_ins={"box": "box_cut", "named": "support_text", "bare": "common"},
        decoder={
            "type": "mean",
            "weights": [("text", 0.5), (("mask", "cross"), 0.25), ("ridge", 0.5)],
            "threshold": 0.57,
            "presence": 0.25,
        },
    )


def shipped(name: str, *, size: int, text_size: int, pixels: int, max_zoom: int) -> Recipe:
    """DINOv2 affinities, a CLIP text prior and a small class-agnostic decoder.

    DINOv2 reads `size` pixels a side, and the mask has `pixels` cells a side.
    """
    early, middle, late, last = "block3", "block6", "block9", "block12"
    by_name: list[PairLike] = [
        "text",
        {"type": "text", "features": "text.global"},
        ("guided_text", "self"),
        {"type": "guided_text", "features": "text.values", "detailed": True},
        {"type": "guided_text", "detailed": True, "temperature": 0.07},
    ]
    by_example: list[PairLike] = [
        "text_agreement",
        "nearest",
        "mutual",
        {"type": "prototype", "minmax": False},
        "shape",
        ("mask", "cross"),
        "ridge",
        ("ridge", "self"),
        {"type": "ridge", "layers": [late], "penalty": 2e-3},
        {"type": "ridge", "layers": [late], "penalty": 2e-3, "centred": True},
        {"type": "ridge", "layers": [middle], "penalty": 1e-3},
        {"type": "fine_ridge", "layers": [early]},
        {"type": "fine_ridge", "layers": [late], "penalty": 2e-3},
        {"type": "ridge", "layers": ["pixels.local"], "unit": False, "balance": 1.0},
        {
            "type": "ridge",
            "layers": ["pixels.fine"],
            "unit": False,
            "balance": 1.0,
            "centred": True,
        },
        "shots",
        "shared_words",
        "shared_meaning",
    ]
    return replace(
        start := free(),
        name=name,
        backbones={
            "visual": {"type": "dinov2", "size": size},
            "text": {"type": "clip-vit", "size": text_size},
            "pixels": {"type": "pixels", "size": pixels},
        },
        layers=[last],
        **pairs_and_presets(by_name, every=by_name + by_example),
        # The decoder has learnt from ten examples at most.
        options={**start.options, "cross": {"most_shots": 10}},
        inheriting=[*start.inheriting, "nearest", "mutual"],
        decoder={
            "type": "regional",
            "regions": last,
            "borders": [middle, late, last],
            "guide": "pixels.local",
            "finest": "pixels.fine",
            "fine_priors": ["fine_ridge"],
            "outlines": middle,
            "dropout": 0.08,
            "refined": 0.375,
        },
        pseudo_labels=True,
        least_name_precision=0.2,
        max_zoom=max_zoom,
        second_looks=0 if name == "fast" else 2,
        training=_FINE_TUNING,
    )


_BASE = shipped("base", size=448, text_size=320, pixels=256, max_zoom=8)
RECIPES: dict[str, Recipe] = {
    "base": _BASE,
    "fast": shipped("fast", size=336, text_size=224, pixels=192, max_zoom=4),
    "large": replace(_BASE, name="large", redrawing=_REDRAWING),
    "free": free(),
    **PAPER_RECIPES,
}
