"""The named recipes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pgma.models.recipe import Recipe
from pgma.tasks import PRESETS, PairLike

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


def _pairs(by_name: Sequence[PairLike], *, every: Sequence[PairLike]) -> dict[str, Any]:
    """A recipe's pairs and presets: `zss` builds `by_name`, and the others `every` pair."""
    return {"pairs": every, "tasks": dict.fromkeys(PRESETS, every) | {"zss": by_name}}


def free() -> Recipe:
    """No training: the assembled channels, fused by a fixed rule."""
    by_name: list[PairLike] = ["text", ("guided_text", "self")]
    return Recipe(
        name="free",
        backbones={"visual": "dinov2", "text": "clip-vit"},
        layers=["block12"],
        **_pairs(by_name, every=[*by_name, ("mask", "cross"), "ridge", ("ridge", "self")]),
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
        **_pairs(by_name, every=by_name + by_example),
        decoder=_REGIONAL,
        max_zoom=max_zoom,
        presence_bias=-1.0,
        training=_FINE_TUNING,
    )


def _stage(stage: int, blocks: int) -> list[str]:
    return [f"stage{stage}.{block + 1}" for block in range(blocks)]


def pgma_net(
    name: str,
    backbone: dict[str, Any],
    stages: list[list[str]],
    details: list[str],
    *,
    text: bool = True,
    high_order: bool = True,
) -> Recipe:
    """PGMA-Net as published."""
    on_query = ["text", "prototype"] if text else ["prototype"]
    on_support = ["mask", "support_text"] if text else ["mask"]
    pairs: list[PairLike] = [*on_query]
    by_name: list[PairLike] = ["text"] if text else []
    for prefix in ["", "high_order_"] if high_order else [""]:
        by_name += [("text", f"{prefix}self")] if text else []
        pairs += [(prior, f"{prefix}self") for prior in on_query]
        pairs += [(prior, f"{prefix}cross") for prior in on_support]
    last_stage = {"layer": stages[-1][-3:]}
    return Recipe(
        name=name,
        backbones={"visual": backbone},
        layers=[layer for stage in stages for layer in stage],
        **_pairs(by_name, every=pairs),
        options={
            "text": {"minmax": True},
            "support_text": {"minmax": True},
            "cross": {"masked": True},
            "high_order_self": last_stage,
            "high_order_cross": last_stage,
        },
        decoder={
            "type": "hierarchical",
            "stages": [stage[-1] for stage in reversed(stages)],
            "details": details,
        },
        training={"epochs": 100, "batch_size": 6, "learning_rate": 1e-3, "augment": True},
    )


def protoformer(name: str, timm_name: str, stage3_blocks: int) -> Recipe:
    """ProtoFormer as published."""
    return Recipe(
        name=name,
        backbones={"visual": {"type": "resnet", "name": timm_name, "size": 473, "stride": 8}},
        layers=["stage4.3"],
        **_pairs([], every=["prior_mask"]),
        decoder={"type": "protoformer", "features": ["stage2.4", f"stage3.{stage3_blocks}"]},
        training={
            "epochs": 60,
            "batch_size": 32,
            "learning_rate": 1e-3,
            "weight_decay": 0.0,
            "augment": False,
            "cross_entropy": 0.0,
            "dice": 1.0,
            "tasks": {"fss": 1.0},
        },
    )


_RN50 = {"stages": [_stage(3, 6), _stage(4, 3)], "details": ["stage2.4", "stage1.3"]}
_RN101 = _RN50 | {"stages": [_stage(3, 23), _stage(4, 3)]}
_VIT = {"stages": [[f"block{index}" for index in range(9, 13)]], "details": ["block6", "block3"]}
_CLIP_RN50 = {"type": "clip-resnet"}
_CLIP_RN101 = {"type": "clip-resnet", "name": "RN101-quickgelu"}

_MAKERS: dict[str, Callable[[str], Recipe]] = {
    "base": partial(shipped, visual_size=448, text_size=320, max_zoom=8),
    "fast": partial(shipped, visual_size=336, text_size=224, max_zoom=4),
    "free": lambda _: free(),
    "pgma-rn50": partial(pgma_net, backbone=_CLIP_RN50, **_RN50),  # type: ignore[arg-type]
    "pgma-rn101": partial(pgma_net, backbone=_CLIP_RN101, **_RN101),  # type: ignore[arg-type]
    "pgma-vitb16": partial(pgma_net, backbone={"type": "clip-vit", "size": 384}, **_VIT),  # type: ignore[arg-type]
    "pgma-rn50-lite": partial(pgma_net, backbone=_CLIP_RN50, high_order=False, **_RN50),  # type: ignore[arg-type]
    "pgma-in1k-rn50": partial(pgma_net, backbone={"type": "resnet"}, text=False, **_RN50),  # type: ignore[arg-type]
    "protoformer-rn50": partial(protoformer, timm_name="resnet50.tv_in1k", stage3_blocks=6),
    "protoformer-rn101": partial(protoformer, timm_name="resnet101.tv_in1k", stage3_blocks=23),
}
RECIPES: dict[str, Recipe] = {name: make(name) for name, make in _MAKERS.items()}
