"""Recognising a folder or file of labels."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pgma.data.benchmarks import coco20i, pascal5i
from pgma.data.formats.combine import CORRECTIONS, GUESSES, MASKS, Part, combine
from pgma.data.formats.exports import find_exports
from pgma.data.formats.folder import LabelFolder, listing, parsing
from pgma.data.formats.mask_files import MaskOptions, is_pascal, read_masks
from pgma.data.formats.pairing import MASK_FOLDERS, find_pairs
from pgma.data.formats.placing import place
from pgma.data.images import IMAGE_SUFFIXES
from pgma.data.labelled import LabelledSet
from pgma.data.masks import Value
from pgma.data.results import is_results, read_results
from pgma.errors import PgmaError

type PathLike = str | os.PathLike[str]


def read_labelled(
    path: PathLike | Sequence[PathLike],
    *,
    names: Mapping[Value, str] | None = None,
    void: Value | None = None,
    min_area: float = 0.0,
    instances: bool | None = None,
    bands: Sequence[int] | None = None,
) -> LabelledSet:
    """The labels in a folder or file, or in several, in any formats that docs/labels.md lists.

    The set's `notes` name whatever is not used. `bands` is as for `Picture`. The other options are
    for labels that are mask images: `names` gives values their class names (and so can make 0 a
    class), `void` is the value to ignore, a class counts in an image only if it covers more than
    the share `min_area`, and `instances` says whether values are ids of objects of one class.
    """
    given = [path] if isinstance(path, str | os.PathLike) else path
    paths = list(dict.fromkeys(Path(each).expanduser() for each in given))
    if not paths:
        raise PgmaError("No labels are given: name a folder or a file.")
    options = MaskOptions(names or {}, void, min_area, instances)
    parts, notes = [], []
    for each in paths:
        own, remarks = _read_one(each, options)
        parts += own
        notes += [f"{each}: {remark}" for remark in remarks] if len(paths) > 1 else remarks
    obeying = (MASKS, CORRECTIONS, GUESSES) if instances is None else (MASKS,)
    if options != MaskOptions() and not any(part.tool in obeying for part in parts):
        raise PgmaError(
            f"{listing([str(each) for each in paths])} has no mask images: drop the options that "
            f"are for masks (--label, --void, --min-area and --instances)."
        )
    data = combine(parts)
    held = {name for sample in data.samples for name in sample.classes}
    if unused := [name for name in data.classes if name not in held]:
        notes.append(f"Classes that no image holds: {listing(unused)}.")
    samples = tuple(replace(x, bands=tuple(bands)) if bands else x for x in data.samples)
    name = " + ".join(each.resolve().name for each in paths)
    return replace(data, name=name, samples=samples, notes=(*data.notes, *notes)).checked()


def _read_one(path: Path, options: MaskOptions) -> tuple[list[Part], list[str]]:
    """The labels in one folder or file, and notes on what is left out."""
    if not path.exists():
        raise PgmaError(f"{path} does not exist: check the path.")
    folder = LabelFolder(path)
    with parsing(path):
        parts = read_masks(folder, find_pairs(folder), options)
        parts += place(folder, find_exports(folder, has_masks=bool(parts)))
    if path.is_dir() and is_results(path):
        parts.append(_results(path, options, any(x.classes for p in parts for x in p.data.samples)))
    labelled = [x.image for part in parts for x in part.data.samples if x.classes or x.negative]
    notes = folder.notes(labelled)
    if not parts:
        raise _no_labels(folder, notes)
    if not labelled:
        reasons = " ".join(notes or (note for part in parts for note in part.data.notes))
        raise PgmaError(f"{path} has no labelled image. {reasons}")
    return parts, notes


def _results(path: Path, options: MaskOptions, has_own: bool) -> Part:
    """An output folder's corrections, or its guesses if the folder has nothing of the user's."""
    read = partial(
        read_results, path, names=options.names, void=options.void, min_area=options.min_area
    )
    data, tool = read(guesses=False), CORRECTIONS
    if not data.samples and not has_own:
        data, tool = read(guesses=True), GUESSES
    return Part(data, tool, dict.fromkeys(data.samples, path))


def _no_labels(folder: LabelFolder, notes: Sequence[str]) -> PgmaError:
    path, pictures = folder.path, folder.with_suffix(IMAGE_SUFFIXES)
    if any(re.match(r"task-\d+-annotation-\d+-by-", file.name) for file in folder.files):
        return PgmaError(
            f"{path} holds Label Studio's brush masks without the names of their images: export "
            f"the project as JSON, which has both, and put that beside the images."
        )
    if folder.masks and len(folder.masks) < len(pictures):
        return PgmaError(
            f"No mask in {path} is named after an image: put them in images/ and masks/, as in "
            f"photo.jpg and photo.png. {' '.join(notes)}"
        )
    only_masks = (
        len(folder.masks) == len(pictures)
        or path.resolve().name.lower() in MASK_FOLDERS
        or all(file.stem.lower().endswith("mask") for file in pictures)
    )
    if pictures and only_masks:
        return PgmaError(
            f"{path} holds masks without their images: give a folder that has both, in images/ and "
            f"masks/. In CVAT, export with 'Save images'."
        )
    return PgmaError(
        f"{path} holds no labels that pgma knows: give COCO, LabelMe, YOLO, VOC, CVAT, VIA, Label "
        f"Studio, Roboflow or QuPath labels, or a folder with images/ and masks/. {' '.join(notes)}"
    )


def find_benchmark(path: Path) -> str | None:
    """Which benchmark a folder is the standard download of, if any."""
    for root in (path, path / "VOC2012", path / "VOCdevkit/VOC2012"):
        masks = (root / "SegmentationClass").glob("*.png")
        if (root / "ImageSets/Segmentation/val.txt").exists() and is_pascal(
            root, next(masks, root)
        ):
            return "pascal5i"
    return "coco20i" if any(path.glob("annotations/instances_val201[47].json")) else None


def as_labelled(data: LabelledSet | PathLike, split: str) -> LabelledSet:
    """A set to train on or score: as given, a benchmark's split, or a user's own labels.

    Images in which a class has only boxes are left out, since a box is not the true mask.
    """
    if not isinstance(data, LabelledSet):
        benchmark = find_benchmark(Path(data).expanduser())
        if benchmark is None:
            data = read_labelled(data)
        else:
            data = pascal5i(data, split) if benchmark == "pascal5i" else coco20i(data, split)
    wanted = set(data.classes)
    masked = data.where(lambda sample: not any(map(sample.boxes, sample.classes & wanted)))
    if not (boxed := len(data.samples) - len(masked.samples)):
        return data
    if not any(masked.by_class.values()):
        raise PgmaError(f"{data.name} has only boxes: training and scoring need masks or polygons.")
    return replace(masked, facts={**data.facts, "images_left_out_for_boxes": boxed})
