"""COCO JSON: one file that points at the photos where they lie, and one for a data set's copies."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from pgma.data.corrections import coco_entry
from pgma.data.records import COCO_IMAGES, relative_to
from pgma.labelling.contents import Contents
from pgma.labelling.image_files import shown_image


def _photos(contents: Contents) -> tuple[Path, dict[str, str]]:
    """The folder that the photos are in, and each one's path below it, by its result's name."""
    annotated = (record for record in contents.each() if "annotations" in record.facts)
    paths = {record.name: shown_image(record, contents.records) for record in annotated}
    root = Path(os.path.commonpath([x.parent for x in paths.values()] or [contents.records.out]))
    return root, {name: path.relative_to(root).as_posix() for name, path in paths.items()}


def coco_facts(contents: Contents) -> dict[str, Any]:
    """What it takes to tell, later, which images of coco.json the user has edited."""
    file_names = _photos(contents)[1]
    entries = {
        record.name: coco_entry(record.facts["annotations"], record.names, record.labels)
        for record in contents.each(file_names)
    }
    return {"file_names": file_names, "entries": entries}


def write_coco(contents: Contents, file: TextIO) -> None:
    root, file_names = _photos(contents)
    _write(contents, relative_to(root, contents.records.out), file_names, file)


def write_coco_dataset(contents: Contents, file: TextIO) -> None:
    file_names = {
        record.name: copy.removeprefix(f"{COCO_IMAGES}/")
        for record, copy in contents.with_copies("coco-dataset")
        if "annotations" in record.facts
    }
    _write(contents, "../images/default", file_names, file)


def _write(contents: Contents, folder: str, file_names: Mapping[str, str], file: TextIO) -> None:
    ids = {name: number for number, name in enumerate(contents.classes, start=1)}
    head = {
        "info": {"description": "Model-labelled by pgma", "image_folder": folder},
        "licenses": [],
        "categories": [{"id": i, "name": name, "supercategory": ""} for name, i in ids.items()],
        "images": [
            {"id": number, "file_name": file_names[record.name]}
            | dict(zip(("width", "height"), record.size, strict=True))
            for number, record in enumerate(contents.each(file_names), start=1)
        ],
    }
    file.write(json.dumps(head)[:-1] + ', "annotations": [')
    count = 0
    for number, record in enumerate(contents.each(file_names), start=1):
        for annotation in record.facts["annotations"]:
            count += 1
            category = {"category_id": ids[record.names[annotation["category_id"] - 1]]}
            file.write(",\n" if count > 1 else "\n")
            json.dump({"id": count, "image_id": number, **annotation, **category}, file)
    file.write("\n]}\n")
