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
    value: o.MaskValue = None,
    name: o.Names = None,
    examples: o.Labelled = None,
    classes: o.Classes = None,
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
    from pgma.files import atomic_path

    if out.exists() and Image.open(out).info.get("Software") != "pgma":
        raise PgmaError(f"{out} exists and is not an explanation: choose another --out.")
    o.load_plugins(plugin)
    data = inputs.read_data(examples, classes, None, None) if examples else None
    targets = inputs.read_targets(example, mask, box, value, name, data, no_text)
    segmenter = inputs.make_segmenter(targets, prompt, model, device, precision, task=task)
    (note := PngInfo()).add_text("Software", "pgma")
    with atomic_path(out) as scratch:
        pgma.explain(segmenter, photo).draw().save(scratch, "PNG", pnginfo=note)
    o.say(f"Wrote {out}")
