"""The recipes of PGMA-Net and ProtoFormer."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pgma.models.recipe import Recipe, pairs_and_presets
from pgma.tasks import PairLike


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
        **pairs_and_presets(by_name, every=pairs),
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
            "detail_width": 48,
            "blocks": [*[1] * len(stages), 3, 0],
        },
        training={
            "epochs": 100,
            "batch_size": 6,
            "learning_rate": 1e-3,
            "augment": True,
            "task_a_step": True,
        },
    )


def protoformer(name: str, timm_name: str, stage3_blocks: int) -> Recipe:
    """ProtoFormer as published."""
    return Recipe(
        name=name,
        backbones={"visual": {"type": "resnet", "name": timm_name, "size": 473, "stride": 8}},
        layers=["stage4.3"],
        **pairs_and_presets([], every=["prior_mask"]),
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
    "pgma-rn50": partial(pgma_net, backbone=_CLIP_RN50, **_RN50),  # type: ignore[arg-type]
    "pgma-rn101": partial(pgma_net, backbone=_CLIP_RN101, **_RN101),  # type: ignore[arg-type]
    "pgma-vitb16": partial(pgma_net, backbone={"type": "clip-vit", "size": 384}, **_VIT),  # type: ignore[arg-type]
    "pgma-rn50-lite": partial(pgma_net, backbone=_CLIP_RN50, high_order=False, **_RN50),  # type: ignore[arg-type]
    "pgma-in1k-rn50": partial(pgma_net, backbone={"type": "resnet"}, text=False, **_RN50),  # type: ignore[arg-type]
    "protoformer-rn50": partial(protoformer, timm_name="resnet50.tv_in1k", stage3_blocks=6),
    "protoformer-rn101": partial(protoformer, timm_name="resnet101.tv_in1k", stage3_blocks=23),
}
PAPER_RECIPES = {name: make(name) for name, make in _MAKERS.items()}
