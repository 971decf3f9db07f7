"""Running a backbone, or all that follows the backbones, through torch.compile."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from pgma.backbones import Backbone
from pgma.decoders import Decoded
from pgma.models.plan import Plan, Values

Head = Callable[[Plan, Values], Decoded]

# Both wrappers copy their outputs, whose memory a CUDA graph reuses at its next run.


def compile_backbone(backbone: Backbone, options: dict[str, Any]) -> None:
    extract = torch.compile(type(backbone).extract, **options)

    def run(images: Tensor, layers: Collection[str]) -> dict[str, Tensor]:
        features = extract(backbone, images, layers)
        return {name: features[name].clone() for name in layers}

    backbone.extract = run  # type: ignore[method-assign]


def compile_head(forward: Head, options: dict[str, Any]) -> Head:
    """`forward`, keeping none of its steps' values, so that they can be fused."""

    @torch.compile(**options)
    def fused(plan: Plan, *inputs: Tensor) -> Decoded:
        return forward(plan, dict(zip(plan.inputs, inputs, strict=True)))

    def run(plan: Plan, values: Values) -> Decoded:
        logits, presence = fused(plan, *(values[node] for node in plan.inputs))
        return Decoded(logits.clone(), presence.clone())

    return run
