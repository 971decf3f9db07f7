"""The files that cover a whole output folder. They are streamed, so that memory stays flat."""

import csv
import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import quote

import yaml

from pgma.data.corrections import coco_entry
from pgma.data.drawing import PALETTE
from pgma.data.records import COCO_FILE, Record, Records, relative_to
from pgma.labelling.image_files import shown_image

FOLDER_FILES = {
    "png": "labelmap.txt",
    "overlay": "index.html",
    "coco": COCO_FILE,
    "yolo": "yolo/data.yaml",
}

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>pgma results</title>
<style>
body {{ font: 15px system-ui, sans-serif; margin: 1.5rem; color-scheme: light dark; }}
main {{ display: grid; grid-template-columns: repeat(auto-fill, minmax(260px, 1fr)); gap: 1rem; }}
figure {{ margin: 0; overflow-wrap: anywhere; content-visibility: auto; }}
img {{ width: 100%; aspect-ratio: 4 / 3; object-fit: contain; background: #8882; }}
small {{ display: block; opacity: 0.75; }}
</style>
<h1>{count} images, least certain first</h1>
<main>
"""


def _scored(record: Record) -> list[tuple[str, float, float]]:
    """The name, score and area of each class that was looked for in an image."""
    rows = zip(record.names, record.facts["scores"], record.facts["areas"], strict=True)
    return [row for row in rows if row[1] is not None]


class FolderFiles:
    """Writers for the finished images, `names`, of one folder."""

    def __init__(self, records: Records, names: Sequence[str], classes: Sequence[str]) -> None:
        self.records, self.names, self.classes = records, names, classes

    def writers(self, formats: Collection[str]) -> dict[str, Callable[[TextIO], None]]:
        """What writes each file, by its path in the folder."""
        by_format = {
            "png": self.label_map,
            "overlay": self.contact_sheet,
            "coco": self.coco,
            "yolo": self.yolo_names,
        }
        wanted = {FOLDER_FILES[x]: write for x, write in by_format.items() if x in formats}
        return wanted | {"scores.csv": self.scores}

    def _each(self, names: Sequence[str] | None = None) -> Iterator[Record]:
        return filter(None, map(self.records.get, self.names if names is None else names))

    def label_map(self, file: TextIO) -> None:
        file.write("# label:color_rgb:parts:actions\n")
        for name, colour in zip(["background", *self.classes], PALETTE.tolist(), strict=False):
            file.write(f"{' '.join(name.split())}:{','.join(map(str, colour))}::\n")

    def yolo_names(self, file: TextIO) -> None:
        content = {"train": "images", "val": "images", "names": dict(enumerate(self.classes))}
        yaml.safe_dump(content, file, sort_keys=False)

    def scores(self, file: TextIO) -> None:
        def as_text(cell: str) -> str:
            # A spreadsheet would run a cell that starts like a formula.
            return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

        rows = csv.writer(file)
        rows.writerow(["image", "target", "score", "area", "certainty", "corrected"])
        for record in self._each():
            for name, *numbers in _scored(record):
                rounded = [round(each, 4) for each in (*numbers, record.facts["certainty"])]
                rows.writerow(
                    [as_text(record.name), as_text(name), *rounded, int(record.corrected)]
                )

    def contact_sheet(self, file: TextIO) -> None:
        order = sorted((record.facts["certainty"], record.name) for record in self._each())
        file.write(_PAGE.format(count=len(order)))
        for record in self._each([name for _, name in order]):
            link, facts = quote(os.fsencode(f"overlays/{record.name}.jpg")), record.facts
            found = ", ".join(
                f"{name} {score:.2f}" for name, score, area in _scored(record) if area
            )
            verdict = "corrected" if record.corrected else f"certainty {facts['certainty']:.2f}"
            file.write(
                f'<figure><a href="{link}"><img src="{link}" alt="" loading="lazy"></a>'
                f"<figcaption>{escape(record.name)}<small>{verdict}; "
                f"{escape(found) or 'nothing found'}</small></figcaption></figure>\n"
            )
        file.write("</main>\n</html>\n")

    @cached_property
    def _coco_images(self) -> tuple[Path, dict[str, str]]:
        """The folder that the images are in, and each one's path below it, by its name."""
        paths = {
            record.name: shown_image(record, self.records)
            for record in self._each()
            if "annotations" in record.facts
        }
        root = Path(os.path.commonpath([x.parent for x in paths.values()] or [self.records.out]))
        return root, {name: path.relative_to(root).as_posix() for name, path in paths.items()}

    def coco_facts(self) -> dict[str, Any]:
        """What it takes to tell, later, which images of coco.json the user has edited."""
        file_names = self._coco_images[1]
        entries = {
            record.name: coco_entry(record.facts["annotations"], record.names, record.labels)
            for record in self._each(list(file_names))
        }
        return {"file_names": file_names, "entries": entries}

    def coco(self, file: TextIO) -> None:
        root, file_names = self._coco_images
        ids = {name: number for number, name in enumerate(self.classes, start=1)}
        head = {
            "info": {
                "description": "Model-labelled by pgma",
                "image_folder": relative_to(root, self.records.out),
            },
            "licenses": [],
            "categories": [{"id": i, "name": name, "supercategory": ""} for name, i in ids.items()],
            "images": [
                {"id": number, "file_name": file_names[record.name]}
                | dict(zip(("width", "height"), record.size, strict=True))
                for number, record in enumerate(self._each(list(file_names)), start=1)
            ],
        }
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        count = 0
        for number, record in enumerate(self._each(list(file_names)), start=1):
            for annotation in record.facts["annotations"]:
                count += 1
                category = {"category_id": ids[record.names[annotation["category_id"] - 1]]}
                file.write(",\n" if count > 1 else "\n")
                json.dump({"id": count, "image_id": number, **annotation, **category}, file)
        file.write("\n]}\n")
