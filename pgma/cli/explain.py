"""`pgma explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pgma.cli import inputs
from pgma.cli import options as o
from pgma.errors import PgmaError


def explain(
    photo: Annotated[Path, Argument(help="The image to look in.")],
    out: Annotated[Path, Option(help="The PNG to write.")] = Path("explanation.png"),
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
    task: o.TaskName = None,
    model: o.ModelName = None,
    device: o.Device = None,
    precision: o.Precision = "auto",
    plugin: o.Plugins = None,
) -> None:
    """Draw the examples, each prior, each channel and the result, for the first target."""
    from PIL import Image
    from PIL.PngImagePlugin import PngInfo

    import pgma
    from pgma.data.images import count_pages
    from pgma.files import atomic_path

    if out.exists() and Image.open(out).info.get("Software") != "pgma":
        raise PgmaError(f"{out} exists and is not an explanation: choose another --out.")
    o.load_plugins(plugin)
    targets = inputs.gather_targets(
        example=example, mask=mask, box=box, value=value, name=name, examples=examples,
        point=point, background_point=background_point, background=background,
        classes=classes, label=label, void=void, no_text=no_text, bands=bands, instances=instances,
    )  # fmt: skip
    segmenter = inputs.make_segmenter(targets, prompt, model, device, precision, task=task)
    picture = pgma.data.Picture(photo, bands=inputs.parse_bands(bands))
    pages = ["only its first page is drawn"] * (count_pages(photo) > 1)
    for remark in (*picture.notes, *pages):
        o.say(f"{photo}: {remark}.")
    (note := PngInfo()).add_text("Software", "pgma")
    with atomic_path(out) as scratch:
        pgma.explain(segmenter, picture).draw().save(scratch, "PNG", pnginfo=note)
    o.say(f"Wrote {out}")
