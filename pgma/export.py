"""Exporting the query side of a model to ONNX."""

import json
import os
import warnings
from pathlib import Path

import numpy as np
import onnx_ir
import torch
from torch import Tensor, nn

from pgma.data.pictures import Picture
from pgma.data.regions import MARKS_SIDE
from pgma.errors import PgmaError
from pgma.files import atomic_path
from pgma.fitting import vote
from pgma.models import Model
from pgma.models.plan import Plan
from pgma.predict import FeatureCache, Segmenter
from pgma.predict.encoder import Encoder, Prompt, Shot, from_bytes
from pgma.predict.fitted import Fitted
from pgma.predict.prompting import needed_zoom, predicting
from pgma.predict.views import joined
from pgma.tasks import Kind

OPSET = 18


class _QuerySide(nn.Module):
    """From the query at each of `sides`, then the prompt's encoding, to the output."""

    def __init__(
        self, model: Model, plan: Plan, built_in: list[Tensor], fitted: Fitted | None
    ) -> None:
        super().__init__()
        self.model, self.plan, self.fitted = model, plan, fitted
        self.head = fitted and fitted.head
        more = fitted.plan.layers if fitted else []
        self.layers = model.backbones.by_role({*plan.query_layers, *more})
        self.sides = {role: model.backbones[role].size for role in self.layers}
        self.sides |= {"fitted": fitted.plan.side} if fitted else {}
        # As submodules, the frozen backbones' weights are found and written to the file.
        self.running = nn.ModuleList(model.backbones[role].running() for role in self.layers)
        self.built_in = [each.contiguous() for each in built_in]

    def forward(self, inputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        features: dict[str, Tensor] = {}
        for (role, names), backbone, pixels in zip(
            self.layers.items(), self.running, inputs, strict=False
        ):
            features |= {f"{role}.{k}": x for k, x in backbone(from_bytes(pixels), names).items()}
        values = self.model.query_inputs([self.plan], features)
        encoded = [*inputs[len(self.sides) :], *self.built_in]
        values.update(zip(self.plan.prompt_nodes, encoded, strict=True))
        logits, presence = self.model.run(self.plan, values, shared=True)
        if self.fitted:
            head, plan = self.fitted.head, self.fitted.plan
            own = head(joined(features, plan), from_bytes(inputs[len(self.layers)]))[:, 0]
            voted = vote(logits, own, plan.shots[0], plan.strengths[0])
            logits = torch.where(logits.max() > 0, voted, voted.clamp(max=0))
        return logits, presence.sigmoid()


def head_left_out(segmenter: Segmenter, *, built_in: bool) -> str | None:
    """What to tell the user, if the prompt has a fitted head that its export will lack."""
    if segmenter.fitted is None or (built_in and segmenter.fitted.plan.zoom == 1):
        return None
    return (
        "The export leaves out the head that was fitted on the examples. To keep it, build the "
        "prompt in, at a zoom of 1."
    )


def _head_to_export(segmenter: Segmenter, *, built_in: bool) -> Fitted | None:
    if note := head_left_out(segmenter, built_in=built_in):
        warnings.warn(note, stacklevel=3)
        return None
    return segmenter.fitted


def _only_encoding(segmenter: Segmenter) -> tuple[Plan, list[Tensor]]:
    if len(segmenter.targets) > 1:
        raise PgmaError("An export finds one target: export a prompt for each.")
    if segmenter.ignored_names:
        note = "The name does not describe the examples, so this is exported as a prompt with none."
        warnings.warn(note, stacklevel=3)
    if segmenter.model.compute_dtype != torch.float32:
        raise PgmaError("An export is in fp32: load the model with precision='fp32'.")
    model, (encoding,), (target,) = segmenter.model, segmenter.encodings, segmenter.targets
    # Tiles that only came with a head are left out with it.
    needed = segmenter.zoom or needed_zoom(model, target, model.task_for(segmenter.task))
    if min(encoding.zoom, needed) > 1:
        raise PgmaError("This prompt zooms in, which an export cannot: prompt with zoom=1.")
    return encoding.plan, encoding.whole


def export_prompt(segmenter: Segmenter, path: str | os.PathLike[str]) -> None:
    """Write a prompt's encoding as .npz, whose arrays are inputs of the exported model."""
    _, encoded = _only_encoding(segmenter)
    _head_to_export(segmenter, built_in=False)
    arrays = {f"prompt_{index}": each.cpu().numpy() for index, each in enumerate(encoded)}
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def export(segmenter: Segmenter, path: str | os.PathLike[str], *, built_in: bool = False) -> None:
    """Write ONNX that takes a query and any prompt of this one's kind; or has this one built in.

    Inputs are `image_<role>`, the query squeezed to that input's size as (1, side, side, 3) RGB
    bytes, and the arrays of `export_prompt`. Outputs are `logits` (1, h, w) and `score` (1,).
    Only a prompt that is built in keeps its fitted head, whose input is `image_fitted`.
    """
    plan, encoded = _only_encoding(segmenter)
    model = segmenter.model
    fitted = _head_to_export(segmenter, built_in=built_in)
    module = _QuerySide(model, plan, encoded if built_in else [], fitted)
    blank = Picture(np.zeros((8, 8, 3), np.uint8))
    images = [blank.pixels(side)[None].to(model.device) for side in module.sides.values()]
    prompt, varying = ([], []) if built_in else _general_prompt(segmenter)
    names = [f"image_{role}" for role in module.sides] + [f"prompt_{i}" for i in range(len(prompt))]
    with predicting(model), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module.eval(),
            ([*(each.clone() for each in images), *prompt],),
            input_names=names,
            output_names=["logits", "score"],
            dynamic_shapes=([{}] * len(images) + varying,),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # The exporter notes each node's stack trace, which holds this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props["pgma"] = json.dumps({"model": model.name})
    with atomic_path(Path(path)) as scratch:
        onnx_ir.save(program.model, scratch, format="protobuf")


def _general_prompt(segmenter: Segmenter) -> tuple[list[Tensor], list[dict[int, object]]]:
    """An encoding to trace with, and its axes that vary with the examples."""
    model, plan = segmenter.model, segmenter.encodings[0].plan
    picture, encoder = Picture(np.zeros((8, 8, 3), np.uint8)), Encoder(model, FeatureCache())

    def encode(shots: int, share: float) -> list[Tensor]:
        marks = torch.zeros(MARKS_SIDE, MARKS_SIDE)
        marks[: round(MARKS_SIDE * share)] = 1
        probe = Prompt("probe", [Shot(picture, marks, Kind.MASK)] * shots)
        with predicting(model):
            return model.compute(plan.prompt_nodes, encoder.prompt_inputs(plan, [probe]))

    # Tracing takes an axis of length one for fixed, so both probes have several examples. One has
    # enough to be pooled.
    one, other = encode(12, 0.3), encode(2, 0.6)
    varying = [
        {axis: torch.export.Dim.DYNAMIC for axis in range(a.ndim) if a.shape[axis] != b.shape[axis]}
        for a, b in zip(one, other, strict=True)
    ]
    return [each.contiguous() for each in one], varying  # type: ignore[return-value]
