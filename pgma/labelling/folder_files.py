"""The files that cover a whole output folder. They are streamed, so that memory stays flat."""

import csv
import json
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

import yaml

from pgma.data.drawing import PALETTE
from pgma.data.records import Record, Records, relative_to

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


class FolderFiles:
    """Writers for the finished images, `names`, of one folder."""

    def __init__(self, records: Records, names: Sequence[str], classes: Sequence[str]) -> None:
        self.records, self.names, self.classes = records, names, classes

    def writers(self, formats: Collection[str]) -> dict[str, Callable[[TextIO], None]]:
        """What writes each file, by its path in the folder."""
        by_format = {
            "png": ("labelmap.txt", self.label_map),
            "overlay": ("index.html", self.contact_sheet),
            "coco": ("coco.json", self.coco),
            "yolo": ("yolo/data.yaml", self.yolo_names),
        }
        return {"scores.csv": self.scores} | dict(by_format[x] for x in formats if x in by_format)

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
        rows.writerow(["image", "target", "score", "area", "certainty"])
        for record in self._each():
            facts = record.facts
            for name, *numbers in zip(self.classes, facts["scores"], facts["areas"], strict=True):
                rounded = [round(each, 4) for each in (*numbers, facts["certainty"])]
                rows.writerow([as_text(record.name), as_text(name), *rounded])

    def contact_sheet(self, file: TextIO) -> None:
        order = sorted((record.facts["certainty"], record.name) for record in self._each())
        file.write(_PAGE.format(count=len(order)))
        for record in self._each([name for _, name in order]):
            link, facts = quote(os.fsencode(f"overlays/{record.name}.jpg")), record.facts
            each = zip(self.classes, facts["scores"], facts["areas"], strict=True)
            found = ", ".join(f"{name} {score:.2f}" for name, score, area in each if area)
            file.write(
                f'<figure><a href="{link}"><img src="{link}" alt="" loading="lazy"></a>'
                f"<figcaption>{escape(record.name)}<small>certainty {facts['certainty']:.2f}; "
                f"{escape(found) or 'nothing found'}</small></figcaption></figure>\n"
            )
        file.write("</main>\n</html>\n")

    def coco(self, file: TextIO) -> None:
        sources = [self.records.source(record) for record in self._each()]
        root = Path(os.path.commonpath([path.parent for path in sources] or [self.records.out]))
        head = {
            "info": {
                "description": "Model-labelled by pgma",
                "image_folder": relative_to(root, self.records.out),
            },
            "licenses": [],
            "categories": [
                {"id": i, "name": n, "supercategory": ""} for i, n in enumerate(self.classes, 1)
            ],
            "images": [
                {"id": number, "file_name": path.relative_to(root).as_posix()}
                | dict(zip(("width", "height"), record.facts["size"], strict=True))
                for number, (path, record) in enumerate(zip(sources, self._each(), strict=True), 1)
            ],
        }
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        count = 0
        for number, record in enumerate(self._each(), start=1):
            for annotation in record.facts.get("annotations", []):
                count += 1
                file.write(",\n" if count > 1 else "\n")
                json.dump({"id": count, "image_id": number, **annotation}, file)
        file.write("\n]}\n")
