"""`pgma segment`."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

from pgma.cli import inputs
from pgma.cli import options as o
from pgma.errors import PgmaError


@contextmanager
def _starting_up(command: Context) -> Iterator[None]:
    """Collect no garbage among the imports' lasting objects: that is a third of their time."""
    # Extension modules would report whatever is still frozen at exit as leaked.
    command.call_on_close(gc.unfreeze)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def segment(
    command: Context,
    photos: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    out: Annotated[Path, Option(help="The folder for the results.")] = Path("results"),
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
    save_prompt: Annotated[Path | None, Option(help="Save the prompt to this file.")] = None,
    formats: Annotated[
        list[str] | None,
        Option(
            "--format",
            help="Also write coco, yolo, labelme, coco-dataset, voc, label-studio, imagej or "
            "qupath.",
        ),
    ] = None,
    objects: o.Objects = False,
    splitter: o.SplitterName = None,
    pixel_size: Annotated[
        float | None, Option(help="A pixel's width, for sizes in its unit. It implies --objects.")
    ] = None,
    assume_present: Annotated[
        bool, Option("--assume-present", help="Every photo holds every target.")
    ] = False,
    zoom: o.Zoom = None,
    fit: o.Fit = None,
    task: o.TaskName = None,
    model: o.ModelName = None,
    device: o.Device = None,
    precision: o.Precision = "auto",
    compiled: Annotated[
        bool, Option("--compile", help="Use torch.compile: slow to start, then faster.")
    ] = False,
    plugin: o.Plugins = None,
) -> None:
    """Find targets in photos, and write masks, overlays and a contact sheet."""
    for path in photos:
        if not path.exists():
            raise PgmaError(f"{path} does not exist: check the path.")
    with _starting_up(command):
        from pgma.labelling import label_folder
        from pgma.labelling.job import check_formats
        from pgma.objects.measuring import check_pixel_size

        wanted = ["png", "overlay", *inputs.listed(",".join(formats or []))]
        check_formats(wanted)
        check_pixel_size(pixel_size)
        o.load_plugins(plugin)
        targets = inputs.gather_targets(
            example=example,
            mask=mask,
            box=box,
            point=point,
            background_point=background_point,
            background=background,
            value=value,
            name=name,
            examples=examples,
            classes=classes,
            label=label,
            void=void,
            no_text=no_text,
            bands=bands,
            instances=instances,
        )
        segmenter = inputs.make_segmenter(
            targets,
            prompt,
            model,
            device,
            precision,
            task=task,
            assume_present=assume_present or None,
            zoom=zoom,
            fit=fit,
        )
    if splitter or (not segmenter.objects and (objects or pixel_size or "objects" in wanted)):
        segmenter = segmenter.with_objects(splitter or True)
    for ignored in segmenter.ignored_names:
        o.say(f"The name {ignored!r} does not describe its examples, so they decide alone.")
    zooms = [each.zoom for each in segmenter.encodings]
    if fitted := segmenter.fitted:
        zooms.append(fitted.plan.zoom)
        names = ", ".join(segmenter.names[place] for place in fitted.plan.places)
        o.say(f"Using a head fitted on the examples of {names}. --no-fit is faster.")
    if zoom is None and (closest := max(zooms)) > 1:
        o.say(f"A target is small or thin: using {closest} x {closest} tiles. --zoom 1 is faster.")
    if save_prompt:
        segmenter.save(save_prompt)

    if compiled:
        segmenter.model.compile()

    def report(failure: str) -> None:
        print(f"pgma: skipped: {failure}", file=sys.stderr)

    summary = label_folder(
        segmenter,
        photos,
        out,
        formats=wanted,
        bands=inputs.parse_bands(bands),
        pixel_size=pixel_size,
        on_failure=report,
        on_note=o.say,
    )
    counts = {
        "labelled": summary.labelled,
        "already done": summary.kept - summary.corrected,
        "corrected by you": summary.corrected,
        "failed": len(summary.failures),
    }
    tally = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    o.say(f"{tally}. See {out / 'index.html'}")
    if summary.failures:
        raise Exit(1)
