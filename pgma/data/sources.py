"""Recognising a folder or file of labels."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from pgma.data.benchmarks import coco20i, pascal5i
from pgma.data.formats.coco import compact, read_coco
from pgma.data.formats.labelme import read_labelme
from pgma.data.formats.mask_files import (
    IMAGE_FOLDERS,
    MASK_FOLDERS,
    VOC_CLASSES,
    pair_files,
    read_mask_files,
    subfolder,
)
from pgma.data.formats.shapes import read_json
from pgma.data.formats.via import read_via, via_images
from pgma.data.formats.voc_boxes import read_voc_boxes
from pgma.data.formats.yolo import read_yolo, yolo_files
from pgma.data.images import find_files, find_images
from pgma.data.labelled import LabelledSet
from pgma.data.masks import Value
from pgma.data.records import Records
from pgma.errors import PgmaError

PathLike = str | os.PathLike[str]


def read_labelled(
    path: PathLike | Sequence[PathLike],
    *,
    names: Mapping[Value, str] | None = None,
    void: Value | None = None,
    min_area: float = 0.0,
    bands: Sequence[int] | None = None,
    instances: bool | None = None,
) -> LabelledSet:
    """Labels as COCO JSON, LabelMe, YOLO, VOC, CVAT masks, VIA, or `images/` and `masks/`.

    Several paths add up. The options are for labels that are mask images: `names` gives values
    their class names (and so can make 0 a class), `void` is the value to ignore, and a class
    counts in an image only if it covers more than the share `min_area`.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else path
    data = reduce(LabelledSet.__add__, (_read_one(each, names, void, min_area) for each in paths))
    chosen = tuple(bands) if bands else None
    return replace(data, samples=tuple(replace(each, bands=chosen) for each in data.samples))


def _read_one(
    path: PathLike, names: Mapping[Value, str] | None, void: Value | None, min_area: float
) -> LabelledSet:
    path = Path(path).expanduser()
    if not path.exists():
        raise PgmaError(f"{path} does not exist: check the path.")
    try:
        pairs, alone = _mask_pairs(path) if path.is_dir() else ([], [])
        if not pairs:
            if names or void is not None or min_area:
                raise PgmaError(f"{path} has no mask images: drop the options that are for masks.")
            return _read_shapes(path).checked()
        if not (path / "labelmap.txt").exists() and _is_pascal(path, pairs[0][1]):
            names = {**dict(enumerate(VOC_CLASSES, start=1)), **(names or {})}  # type: ignore[dict-item]
        data = read_mask_files(path, pairs, names=names, void=void, min_area=min_area)
    except PgmaError:
        raise
    except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise PgmaError(
            f"The labels in {path} are malformed ({cause}): export them again."
        ) from None
    lost = [f"{len(alone)} masks have no image, such as {alone[0].name}."] if alone else []
    return replace(data, notes=(*data.notes, *lost)).checked()


def _is_pascal(root: Path, mask: Path) -> bool:
    """Whether this is VOC's own data, not a user's classes in its layout."""
    named = re.fullmatch(r"20(0[7-9]|1[0-2])_\d{6}", mask.stem)
    return bool(named) and (root / "ImageSets").is_dir()


def _mask_pairs(root: Path) -> tuple[list[tuple[Path, Path]], list[Path]]:
    if written := Records(root).masks():
        return written, []
    images = subfolder(root, IMAGE_FOLDERS)
    for name in MASK_FOLDERS if images else ():
        if images and (masks := subfolder(root, [name])) and find_images(masks):
            pairs, alone = pair_files(images, masks)
            if not pairs:
                raise PgmaError(
                    f"No mask in {masks} is named after an image in {images}: rename them, as in "
                    f"photo.jpg and photo.png."
                )
            return pairs, alone
    return [], []


def _read_shapes(path: Path) -> LabelledSet:
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        return read_yolo(path.parent, yolo_files(path.parent), path)
    folder = path if path.is_dir() else path.parent

    def files(suffix: str) -> list[Path]:
        return (
            find_files(path, {suffix})
            if path.is_dir()
            else [path] * (path.suffix.lower() == suffix)
        )

    sets, labelme = [], {}
    for file in files(".json"):
        content = read_json(file, compact)
        keys = content.keys() if isinstance(content, dict) else set()
        if keys >= {"images", "annotations", "categories"}:
            if not file.name.startswith("person_keypoints"):
                sets.append(read_coco(file, content))
        elif keys >= {"shapes", "imagePath"}:
            labelme[file] = content
        elif via_images(content):
            sets.append(read_via(file, content))
    sets += [read_labelme(path, labelme)] if labelme else []
    if sets:
        data = reduce(LabelledSet.__add__, sets)
        _refuse_repeats(path, data)
        return replace(data, name=path.resolve().name)
    if path.is_dir() and (pairs := yolo_files(path)):
        return read_yolo(path, pairs)
    if xml := files(".xml"):
        return read_voc_boxes(folder, xml)
    raise PgmaError(
        f"{path} holds no labels that pgma knows: give COCO, LabelMe, YOLO, VOC, CVAT or VIA "
        f"labels, or a folder with images/ and masks/."
    )


def _refuse_repeats(path: Path, data: LabelledSet) -> None:
    seen = set()
    for sample in data.samples:
        image = sample.image.resolve()
        if sample.classes and image in seen:
            raise PgmaError(f"{path} labels {sample.image.name} twice: give just one label file.")
        seen |= {image} if sample.classes else set()


def find_benchmark(path: Path) -> str | None:
    """Which benchmark a folder is the standard download of, if any."""
    for root in (path, path / "VOC2012", path / "VOCdevkit/VOC2012"):
        masks = (root / "SegmentationClass").glob("*.png")
        if (root / "ImageSets/Segmentation/val.txt").exists() and _is_pascal(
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
