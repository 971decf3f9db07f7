"""`pgma export`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pgma.cli import inputs
from pgma.cli import options as o
from pgma.errors import PgmaError


def export(
    out: Annotated[
        Path, Argument(help="An .onnx file for model and prompt, or .npz for a prompt alone.")
    ],
    built_in: Annotated[
        bool, Option("--built-in", help="Put the prompt inside the model.")
    ] = False,
    example: o.Images = None,
    mask: o.Masks = None,
    box: o.Boxes = None,
    point: o.Points = None,
    background_point: o.BackgroundPoints = None,
    background: o.Backgrounds = None,
    value: o.MaskValue = None,
    name: o.Names = None,
    examples: o.Labelled = None,
    classes: o.Classes = None,
    label: o.Labels = None,
    void: o.Void = None,
    instances: o.Instances = None,
    bands: o.Bands = None,
    no_text: o.NoText = False,
    prompt: o.SavedPrompt = None,
    zoom: Annotated[
        int | None, Option(help="1 accepts whole images for a target that would zoom.")
    ] = None,
    task: o.TaskName = None,
    model: o.ModelName = None,
    plugin: o.Plugins = None,
) -> None:
    """Write a model as ONNX, and its prompt beside it as .npz."""
    if out.suffix not in (".onnx", ".npz"):
        raise PgmaError(f"{out} is neither .onnx nor .npz: choose one of those.")
    files = [out] if built_in or out.suffix == ".npz" else [out, out.with_suffix(".npz")]
    for file in filter(Path.exists, files):
        raise PgmaError(f"{file} exists: remove it, or choose another name.")
    if bands and not (example or examples):
        raise PgmaError("--bands would have no effect: it describes --example or --examples.")
    exporting = o.import_extra("pgma.export", "export")
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    o.load_plugins(plugin)
    targets = inputs.gather_targets(
        example=example, mask=mask, box=box, value=value, name=name, examples=examples,
        point=point, background_point=background_point, background=background,
        classes=classes, label=label, void=void, no_text=no_text, bands=bands, instances=instances,
    )  # fmt: skip
    segmenter = inputs.make_segmenter(targets, prompt, model, "cpu", "fp32", task=task, zoom=zoom)
    if note := exporting.head_left_out(segmenter, built_in=built_in and out.suffix == ".onnx"):
        o.say(note)
        segmenter.fitted = None
    for file in files:
        if file.suffix == ".onnx":
            exporting.export(segmenter, file, built_in=built_in)
        else:
            exporting.export_prompt(segmenter, file)
        o.say(f"Wrote {file}")
