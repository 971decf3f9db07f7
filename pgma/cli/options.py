"""The options and set-up that several commands share."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from pgma.errors import PgmaError

ModelName = Annotated[
    str | None,
    Option("--model", help="base (the default), another from `pgma list models`, or a saved one."),
]
Device = Annotated[
    str | None, Option(help="cpu, cuda, cuda:1, ... By default a GPU if there is one.")
]
Precision = Annotated[str, Option(help="auto, fp32, bf16 or fp16.")]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", help="A Python file that registers components.")
]
Cache = Annotated[
    Path | None, Option(help="A folder that keeps the backbones' features between runs.")
]
TaskName = Annotated[
    str | None, Option("--task", help="fss, zss, bbox, coseg, cross_domain, or a plug-in's.")
]
Zoom = Annotated[int | None, Option(help="Cut photos into about ZOOM x ZOOM tiles.")]
Fit = Annotated[
    bool | None,
    Option("--fit/--no-fit", help="Fit a small head on the examples. By default, where it helps."),
]
Objects = Annotated[
    bool, Option("--objects", help="Tell objects apart, to count and measure each one.")
]
SplitterName = Annotated[
    str | None, Option("--splitter", help="What cuts masks into objects. It implies --objects.")
]

Images = Annotated[
    list[Path] | None, Option("--example", help="An image of the target. Repeat for more.")
]
Masks = Annotated[list[Path] | None, Option("--mask", help="The mask of each --example, in order.")]
Boxes = Annotated[
    list[str] | None, Option("--box", help="x0,y0,x1,y1 for each --example, in order.")
]
Points = Annotated[
    list[str] | None,
    Option(
        "--point",
        help="X,Y: a click on the target in an --example. Give one for each example, or any number "
        "for a lone one; X,Y;X,Y is several on one.",
    ),
]
BackgroundPoints = Annotated[
    list[str] | None,
    Option(
        "--background-point", help="X,Y: a click on what is not the target, given as --point is."
    ),
]
Backgrounds = Annotated[
    list[Path] | None,
    Option(
        "--background",
        help="Strokes on what is not the target, one file for each --example. Pixels in neither "
        "this nor --mask are unknown.",
    ),
]
MaskValue = Annotated[
    str | None, Option("--value", help="Which index or #rrggbb colour of the masks is meant.")
]
Names = Annotated[
    list[str] | None, Option("--name", help="The target's name. With no example, repeat for more.")
]
NoText = Annotated[
    bool, Option("--no-text", help="Use names only as labels, and not to find things.")
]
Labelled = Annotated[
    list[Path] | None,
    Option("--examples", help="A labelled folder or file; each class is a target. Repeat it."),
]
SavedPrompt = Annotated[
    Path | None, Option("--prompt", help="A saved prompt, in place of examples.")
]

Classes = Annotated[str | None, Option(help="Use only these classes, separated by commas.")]
Labels = Annotated[
    list[str] | None, Option("--label", help="VALUE=NAME names a mask value, even 0. Repeat it.")
]
Void = Annotated[str | None, Option(help="The mask value to ignore.")]
Instances = Annotated[
    bool | None,
    Option(
        "--instances/--no-instances",
        help="Mask values are ids of objects of one class. By default the masks tell.",
    ),
]
Bands = Annotated[
    str | None, Option(help="The bands to see as red, green and blue, from 1: 4,3,2. Or just one.")
]
MinArea = Annotated[float, Option(help="A class counts in a mask only above this share of it.")]
Benchmark = Annotated[
    str | None,
    Option(help="pascal5i, coco20i, fss1000 or coco-to-pascal. The first two are recognised."),
]
Split = Annotated[
    str, Option(help="A benchmark's split: for VOC, a list in ImageSets/Segmentation.")
]
MaskFolder = Annotated[str | None, Option("--masks", help="VOC's folder of masks.")]


def say(message: str) -> None:
    """Tell the user something, once however many processes there are."""
    if os.environ.get("RANK", "0") == "0":
        print(message, file=sys.stderr)


def load_plugins(files: list[Path] | None) -> None:
    for file in files or []:
        spec = importlib.util.spec_from_file_location(file.stem, file)
        if not file.is_file() or spec is None or spec.loader is None:
            raise PgmaError(f"{file} is not a Python file: check the path of the plug-in.")
        if file.stem in sys.modules:
            raise PgmaError(f"{file} has the name of a module that is already loaded: rename it.")
        # Worker processes import it again by name.
        sys.path.append(str(file.resolve().parent))
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise PgmaError(
            f'This needs {error.name}: run pip install ".[{extra}]" in the pgma folder.'
        ) from None
