"""The files that cover a whole output folder, by format."""

import csv
import os
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TextIO

import yaml

from pgma.data.drawing import PALETTE
from pgma.data.records import COCO_FILE, Record, content_hash
from pgma.labelling import label_studio
from pgma.labelling.coco_files import write_coco, write_coco_dataset
from pgma.labelling.contact_sheet import write_contact_sheet
from pgma.labelling.contents import Contents, scored_classes
from pgma.objects.measuring import COLUMNS, Row, in_units

type Writer = Callable[[Contents, TextIO], None]

_ONE_IN_VAL = 5


def _cell(value: object) -> object:
    match value:
        case bool():
            return int(value)
        case float():
            return f"{value:.8g}"
        # A spreadsheet would run a cell that starts like a formula.
        case str() if value.lstrip().startswith(("=", "+", "-", "@")):
            return f"'{value}"
    return value


def _objects(contents: Contents, file: TextIO) -> None:
    def table(record: Record) -> list[Row]:
        return in_units(record.facts.get("table", []), record.facts.get("pixel_size"))

    # Images differ in their bands.
    more = (column for record in contents.each() for row in table(record)[:1] for column in row)
    columns = list(dict.fromkeys([*COLUMNS, *more]))
    rows = csv.writer(file)
    rows.writerow(["image", *columns])
    for record in contents.each():
        rows.writerows(map(_cell, [record.name, *map(x.get, columns)]) for x in table(record))


def _scores(counted: bool, contents: Contents, file: TextIO) -> None:
    rows = csv.writer(file)
    rows.writerow(
        ["image", "target", "score", "area", "certainty", "corrected", *["count"] * counted]
    )
    for record in contents.each():
        for name, *numbers in scored_classes(record):
            rounded = [round(each, 4) for each in (*numbers, record.facts["certainty"])]
            count = [record.facts["counts"].get(name, 0) if record.objects else None] * counted
            rows.writerow(
                [_cell(record.name), _cell(name), *rounded, int(record.corrected), *count]
            )


def _write_label_map(classes: Sequence[str], file: TextIO) -> None:
    file.write("# label:color_rgb:parts:actions\n")
    for name, colour in zip(["background", *classes], PALETTE.tolist(), strict=False):
        file.write(f"{' '.join(name.split())}:{','.join(map(str, colour))}::\n")


def _label_map(contents: Contents, file: TextIO) -> None:
    _write_label_map(contents.classes, file)


def _voc_label_map(contents: Contents, file: TextIO) -> None:
    # Datumaro splits a line at every colon, and takes one that starts with # for a comment.
    _write_label_map([x.replace(":", "_").replace("#", "_") for x in contents.classes], file)


def _voc_list(contents: Contents, file: TextIO) -> None:
    file.writelines(f"{record.name}\n" for record, _ in contents.with_copies("voc"))


def _yolo_config(contents: Contents, file: TextIO) -> None:
    config = {"train": "train.txt", "val": "val.txt", "names": dict(enumerate(contents.classes))}
    yaml.safe_dump(config, file, sort_keys=False)


def _yolo_list(val: bool, contents: Contents, file: TextIO) -> None:
    """A photo's name decides its side, so that it stays there as the folder grows.

    A stack's pages stay together. Neither side is empty: a single photo is on both.
    """
    draws = {
        copy: int(content_hash(os.fsencode(os.path.basename(record.source))), 16)
        for record, copy in contents.with_copies("yolo")
    }
    every = set(draws.values())
    held = {draw for draw in every if draw % _ONE_IN_VAL == 0}
    if len(every) > 1 and len(held) in (0, len(every)):
        held = {min(every)}
    side = (held if val else every - held) or every
    file.writelines(f"./{x.removeprefix('yolo/')}\n" for x, draw in draws.items() if draw in side)


FOLDER_FILES: dict[str, dict[str, Writer]] = {
    "png": {"labelmap.txt": _label_map},
    "overlay": {"index.html": write_contact_sheet},
    "objects": {"objects.csv": _objects},
    "coco": {COCO_FILE: write_coco},
    "coco-dataset": {"coco/annotations/instances_default.json": write_coco_dataset},
    "voc": {
        "voc/labelmap.txt": _voc_label_map,
        "voc/ImageSets/Main/default.txt": _voc_list,
        "voc/ImageSets/Segmentation/default.txt": _voc_list,
    },
    "yolo": {
        "yolo/data.yaml": _yolo_config,
        "yolo/train.txt": partial(_yolo_list, False),
        "yolo/val.txt": partial(_yolo_list, True),
    },
    "label-studio": {
        "label-studio/tasks.json": label_studio.write_tasks,
        "label-studio/interface.xml": label_studio.write_interface,
    },
}


def folder_writers(formats: Collection[str]) -> dict[str, Writer]:
    """What writes each file, by its path in the folder."""
    wanted = (files for format, files in FOLDER_FILES.items() if format in formats)
    scores = {"scores.csv": partial(_scores, "objects" in formats)}
    return {file: x for files in wanted for file, x in files.items()} | scores
