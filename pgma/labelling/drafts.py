"""Marks that are not accepted yet, kept with the records so that a reload loses none."""

import json
from dataclasses import asdict
from pathlib import Path

from pgma.files import atomic_path
from pgma.labelling.marks import Box, Marks, Outline, Stroke


class Drafts:
    """Marks by photo id. `ids` are those that have some."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ids = {path.stem for path in folder.glob("*.json")}

    def get(self, id: str) -> Marks | None:
        try:
            content = json.loads((self.folder / f"{id}.json").read_bytes())
            parts = {
                "size": tuple(content["size"]),
                "strokes": [(Outline if "rings" in x else Stroke)(**x) for x in content["strokes"]],
                "boxes": [Box(**each) for each in content["boxes"]],
            }
            return Marks(**content | parts)
        except FileNotFoundError, ValueError, TypeError, KeyError:
            return None

    def put(self, id: str, marks: Marks) -> None:
        with atomic_path(self.folder / f"{id}.json") as scratch:
            scratch.write_text(json.dumps(asdict(marks)))
        self.ids.add(id)

    def discard(self, id: str) -> None:
        (self.folder / f"{id}.json").unlink(missing_ok=True)
        self.ids.discard(id)
