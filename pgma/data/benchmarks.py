"""The standard benchmarks, each read from the layout of its usual download."""

import os
import tomllib
from collections import defaultdict
from dataclasses import replace
from functools import cache
from importlib import resources
from pathlib import Path

from pgma.data.episodes import CLASS_FIRST
from pgma.data.formats.coco import read_coco
from pgma.data.formats.mask_files import VOC_CLASSES, MaskSample
from pgma.data.formats.shapes import read_text
from pgma.data.images import find_images
from pgma.data.labelled import LabelledSet, class_identity
from pgma.data.masks import VOID, read_labels
from pgma.errors import PgmaError

Folder = str | os.PathLike[str]
FOLDS = range(4)
VOID_SUBSET = "val_void"


@cache
def _shipped() -> dict[str, dict[str, set[str]]]:
    tables = tomllib.loads(resources.read_text("pgma.data", "benchmarks.toml"))
    return {
        name: {key: set(words.split()) for key, words in table.items()}
        for name, table in tables.items()
    }


def _need(path: Path, what: str) -> Path:
    if not path.exists():
        raise PgmaError(f"{path} does not exist: give the folder of {what}.")
    return path


def _choose_fold(data: LabelledSet, fold: int | None, training: bool) -> LabelledSet:
    if fold is None:
        return data
    if fold not in FOLDS:
        raise PgmaError(f"There is no fold {fold}: choose 0, 1, 2 or 3.")
    held_out = [name for name in data.classes if data.folds[name] == fold]
    return data.without(held_out) if training else data.only(held_out)


def pascal5i(
    root: Folder, split: str = "val", *, fold: int | None = None, masks: str | None = None
) -> LabelledSet:
    """PASCAL-5i from a VOC2012 folder.

    `split` names a list in ImageSets/Segmentation, and `masks` a folder of masks. A split whose
    name starts with "train" has every class but the fold's, takes in SBD's images if
    SegmentationClassAug is there, and never holds a val image. Any other has the fold's classes,
    on HSNet's pairs, or on those of ImageSets/Pascal5i if that is there. "val_void" needs no list:
    it is the subset of val that pgma's own figures are from.
    """
    root = Path(root).expanduser()
    root = next((p for p in (root / "VOC2012", root / "VOCdevkit/VOC2012") if p.is_dir()), root)
    lists = _need(root / "ImageSets/Segmentation", "VOC2012")

    def listed(name: str) -> list[str]:
        if name == VOID_SUBSET and not (lists / f"{name}.txt").exists():
            from_2007 = {image for image in listed("val") if image.startswith("2007_")}
            return sorted(from_2007 - _shipped()[VOID_SUBSET]["left_out"])
        return read_text(_need(lists / f"{name}.txt", "a VOC2012 with that split")).split()

    training = split.startswith("train")
    choices = ["SegmentationClass", "SegmentationClassAug"][:: -1 if training else 1]
    preferred = ["SegmentationClassVoid"] if split == VOID_SUBSET else []
    found = next((name for name in preferred + choices if (root / name).is_dir()), None)
    if masks and found and not (root / masks).is_dir():
        raise PgmaError(f"{root / masks} does not exist: leave out --masks to use {found}.")
    masks = masks or found or choices[0]
    folder = _need(root / masks, "a VOC2012 with its masks")
    ids = listed(split)
    if training:
        extra = [path.stem for path in find_images(folder)] if masks.endswith("Aug") else []
        ids = sorted({*ids, *extra} - set(listed("val")))

    pairs = defaultdict(set)
    for path in [] if training else sorted(root.glob("ImageSets/Pascal5i/fold?.txt")):
        for line in read_text(path).split():
            image, _, index = line.partition("__")
            pairs[image].add(VOC_CLASSES[int(index) - 1])
    values = {name: (index,) for index, name in enumerate(VOC_CLASSES, start=1)}
    left_out = {} if training else _shipped()["pascal5i_left_out"]
    samples = []
    for image in ids:
        file = folder / f"{image}.png"
        if pairs:
            classes = pairs[image]
        else:
            areas = read_labels(file).areas
            classes = {name for name, (index,) in values.items() if index in areas}
            classes -= {name for name, images in left_out.items() if image in images}
        photo = root / "JPEGImages" / f"{image}.jpg"
        samples.append(MaskSample(photo, frozenset(classes), file, values, VOID))
    facts = {"split": split, "masks": masks}
    if not training:
        facts["pairs"] = "ImageSets/Pascal5i" if pairs else "HSNet's lists"
    data = LabelledSet(
        "PASCAL-5i",
        tuple(samples),
        VOC_CLASSES,
        folds={name: index // 5 for index, name in enumerate(VOC_CLASSES)},
        facts=facts,
    )
    return _choose_fold(data, fold, training)


def coco20i(root: Folder, split: str = "val", *, fold: int | None = None) -> LabelledSet:
    """COCO-20i from a folder with annotations/ and train2014/ or train2017/, and so on.

    A split is "train", "val", or a full name such as "val2017". Training has every class but the
    fold's, and evaluation the fold's.
    """
    folder = _need(Path(root).expanduser() / "annotations", "COCO")
    files = sorted(folder.glob(f"instances_{split}*.json"))
    if not files:
        raise PgmaError(
            f"{folder} has no instances_{split}*.json: unpack COCO's annotations there."
        )
    data = read_coco(files[0])
    folds = {name: index % len(FOLDS) for index, name in enumerate(data.classes)}
    facts = {"split": files[0].stem.removeprefix("instances_")} | CLASS_FIRST
    data = replace(data, name="COCO-20i", folds=folds, facts=facts)
    return _choose_fold(data, fold, split.startswith("train"))


def coco_to_pascal(
    coco: Folder, voc: Folder, split: str = "val", *, fold: int | None, masks: str | None = None
) -> LabelledSet:
    """Train on a COCO-20i fold's training classes; score the PASCAL classes left out."""
    if fold is None:
        raise PgmaError("COCO to PASCAL is run a fold at a time: choose fold 0, 1, 2 or 3.")
    if split.startswith("train"):
        return coco20i(coco, split, fold=fold)
    unseen = set(map(class_identity, coco20i(coco, "val", fold=fold).classes))
    data = pascal5i(voc, split, masks=masks)
    data = data.only(name for name in data.classes if class_identity(name) in unseen)
    return replace(data, name="COCO to PASCAL", folds=dict.fromkeys(data.classes, fold))


def fss1000(
    root: Folder, split: str = "test", *, test_classes: Folder | None = None
) -> LabelledSet:
    """FSS-1000: a folder for each class, in which 1.jpg has the mask 1.png.

    Evaluation has the test classes, and training the others. They are listed in the file
    `test_classes`, or else in fss_test_set.txt in `root`, or else are the 240 published ones. A
    folder that lacks most of those, and has no list, is scored whole, and a note says so.
    """
    root = _need(Path(root).expanduser(), "FSS-1000")
    listing = Path(test_classes or root / "fss_test_set.txt").expanduser()
    while (root / "fewshot_data").is_dir():
        root /= "fewshot_data"
    folders = sorted(path for path in root.iterdir() if path.is_dir())
    held, training = {folder.name for folder in folders}, split.startswith("train")
    test, origin = _shipped()["fss1000"]["test_classes"], "the published list"
    has_list = len(test & held) > len(test) / 2
    if test_classes or listing.exists():
        lines = read_text(listing).splitlines()
        test, origin, has_list = {line.strip() for line in lines} - {""}, listing.name, True

    notes = []
    if has_list:
        folders = [folder for folder in folders if (folder.name in test) != training]
        facts = {"split": split if training else "test", "test_classes": origin}
        if not training and (missing := sorted(test - held)):
            facts["test_classes"] += f", less {len(missing)} that are missing"
            notes.append(f"{root} lacks these test classes: {', '.join(missing)}.")
    elif training:
        raise PgmaError(f"{listing} does not exist: put FSS-1000's list of test classes there.")
    else:
        facts = {"split": "every class in the folder, not the published test split"}
        notes.append(
            f"{root} has no {listing.name}, and {len(test & held)} of FSS-1000's {len(test)} test "
            f"classes: all its classes are scored, so the score compares with no published one."
        )
    samples = [
        MaskSample(photo, frozenset([folder.name]), mask, {folder.name: None}, None)
        for folder in folders
        for photo in find_images(folder)
        if photo.suffix != ".png" and (mask := photo.with_suffix(".png")).exists()
    ]
    names = tuple(folder.name for folder in folders)
    return LabelledSet("FSS-1000", tuple(samples), names, facts=facts, notes=tuple(notes)).checked()
