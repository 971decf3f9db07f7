"""The named recipes."""

from dataclasses import replace

from pgma.models.paper_recipes import PAPER_RECIPES
from pgma.models.recipe import Recipe, pairs_and_presets
from pgma.tasks import PairLike

_REGIONAL = {
    "type": "regional",
    "regions": "block12",
    "guide": "pixels.local",
    "borders": ["block6", "block9", "block12"],
    "outlines": "block6",
    "dropout": 0.08,
}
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


def shipped(name: str, visual_size: int, text_size: int, max_zoom: int) -> Recipe:
    """DINOv2 affinities, a CLIP text prior and a small class-agnostic decoder."""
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
        {"type": "ridge", "layers": ["block9"], "penalty": 2e-3},
        {"type": "ridge", "layers": ["block6"], "penalty": 1e-3},
        {"type": "ridge", "layers": ["pixels.local"], "unit": False, "balance": 1.0},
        "shared_words",
        "shared_meaning",
    ]
    return replace(
        free(),
        name=name,
        backbones={
            "visual": {"type": "dinov2", "size": visual_size},
            "text": {"type": "clip-vit", "size": text_size},
            "pixels": "pixels",
        },
        **pairs_and_presets(by_name, every=by_name + by_example),
        decoder=_REGIONAL,
        max_zoom=max_zoom,
        presence_bias=-1.0,
        training=_FINE_TUNING,
    )


RECIPES: dict[str, Recipe] = {
    "base": shipped("base", visual_size=448, text_size=320, max_zoom=8),
    "fast": shipped("fast", visual_size=336, text_size=224, max_zoom=4),
    "free": free(),
    **PAPER_RECIPES,
}
