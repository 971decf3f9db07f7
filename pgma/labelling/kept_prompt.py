"""What an output folder remembers of its prompt, so that the app can carry on from any run."""

import base64
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pgma.data.pictures import Picture
from pgma.data.records import Record, Records, pack_labels, relative_to, unpack_labels
from pgma.errors import PgmaError
from pgma.files import atomic_path
from pgma.predict import Example, Segmenter

RECORD_NAME = "/prompt"
OPTIONS = ("assume_present", "zoom", "fit", "objects")


@dataclass(frozen=True)
class KeptExample:
    """An example that is not one of the folder's corrections: its marks, and where its image is."""

    source: str
    key: str
    page: int
    bands: list[int] | None
    mask: str | None
    boxes: list[list[float]] | None
    packed: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(example: Example, picture: Picture, records: Records) -> KeptExample:
        mask = example.mask
        return KeptExample(
            relative_to(Path(picture.name).expanduser(), records.out),
            picture.key,
            picture.page,
            list(picture.bands) if picture.bands else None,
            None if mask is None else pack_labels(mask.view(np.uint8)),
            example.boxes,
            {name: base64.b64encode(each).decode() for name, each in example.packed.items()},
        )

    @staticmethod
    def copy_of(example: Example, records: Records) -> KeptExample:
        """For an example whose image has no file. Its pixels are stored with the records."""
        path = _copies(records) / f"{example.picture.key}.png"
        if not path.exists():
            image = example.picture.image
            with atomic_path(path) as scratch:
                bare = Image.frombytes(image.mode, image.size, image.tobytes())
                bare.save(scratch, "PNG", compress_level=1)
            example.picture.release()
        return KeptExample.of(example, Picture(path), records)

    def open(self, records: Records) -> Example:
        path = (records.out.resolve() / self.source).resolve()
        picture = Picture(path, page=self.page, bands=self.bands) if path.is_file() else None
        if picture is None or picture.key != self.key:
            raise PgmaError(
                f"The example {path} has gone or changed: put it back, or forget its target's "
                f"outside examples."
            )
        mask = None if self.mask is None else unpack_labels(self.mask, picture.size) > 0
        packed = {name: base64.b64decode(each) for name, each in self.packed.items()}
        return Example(picture, mask, self.boxes).with_packed(packed)


@dataclass(frozen=True)
class KeptTarget:
    text: str | None
    examples: tuple[KeptExample, ...] = ()


def _copies(records: Records) -> Path:
    return records.folder / "examples"


@dataclass(frozen=True)
class KeptPrompt:
    """Targets by name, and `options` for `model.prompt`.

    It is `incomplete` if the folder's guesses came of examples that it cannot point to.
    """

    targets: dict[str, KeptTarget] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    incomplete: bool = False

    @staticmethod
    def of(segmenter: Segmenter, records: Records) -> KeptPrompt:
        """It copies no pixels, since the folder may be handed to someone else."""
        own = {record.photo.get("key") for record in records if record.corrected}
        targets, incomplete = {}, False
        for name, target in zip(segmenter.names, segmenter.targets, strict=True):
            outside = [each for each in target.examples if each.picture.key not in own]
            on_disk = [each for each in outside if Path(each.picture.name).expanduser().is_file()]
            incomplete |= len(on_disk) < len(outside)
            kept = tuple(KeptExample.of(each, each.picture, records) for each in on_disk)
            targets[name] = KeptTarget(target.text, kept)
        options = {name: getattr(segmenter, name) for name in OPTIONS}
        return KeptPrompt(targets, options, incomplete)

    @staticmethod
    def load(records: Records) -> KeptPrompt | None:
        """None if the folder has none."""
        if not (record := records.get(RECORD_NAME)):
            return None
        targets = {
            name: KeptTarget(each["text"], tuple(KeptExample(**x) for x in each["examples"]))
            for name, each in record.facts["targets"].items()
        }
        return KeptPrompt(targets, record.facts["options"], record.facts["incomplete"])

    def save(self, records: Records) -> None:
        records.save(Record(RECORD_NAME, facts=asdict(self)))
        used = {Path(x.source).name for each in self.targets.values() for x in each.examples}
        for path in _copies(records).glob("*.png"):
            if path.name not in used:
                path.unlink()
