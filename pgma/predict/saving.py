"""Targets and their encodings as the tensors and header of a saved prompt."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from pgma import __version__
from pgma.data.drawing import encode_image
from pgma.data.pictures import Picture
from pgma.files import digest
from pgma.models import Model
from pgma.predict.prompting import Encoding, inputs_of
from pgma.predict.targets import Example, Target
from pgma.storage import fingerprint
from pgma.storage.archive import under
from pgma.storage.prompts import SavedPrompt


def _tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _png(image: Image.Image) -> Tensor:
    # Pixels alone: a photo's own file may say where it was taken.
    bare = Image.frombytes(image.mode, image.size, image.tobytes())
    return _tensor(encode_image(bare, compress_level=1))


def _made_by(model: Model) -> str:
    return digest([__version__, fingerprint(model), model.compute_dtype])


def pack_targets(
    model: Model, targets: Sequence[Target], encodings: Sequence[Encoding]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    tensors, entries = dict[str, Tensor](), []
    for number, (target, encoding) in enumerate(zip(targets, encodings, strict=True)):
        examples = []
        for index, example in enumerate(target.examples):
            if (image := f"image/{example.picture.key}") not in tensors:
                tensors[image] = _png(example.picture.image)
                example.picture.release()
            if (mask := example.mask) is not None:
                tensors[f"mask/{number}/{index}"] = _png(Image.fromarray(mask))
            for name, packed in example.packed.items():
                tensors[f"packed/{number}/{index}/{name}"] = _tensor(packed)
            examples.append({"image": image, "boxes": example.boxes})
        for view, values in (("whole", encoding.whole), ("close", encoding.close)):
            tensors |= {f"{view}/{number}/{index}": each for index, each in enumerate(values)}
        entry: dict[str, Any] = {"name": target.name, "text": target.text, "examples": examples}
        entry |= {"name_ignored": encoding.name_ignored}
        entries.append(entry | {"zoom": encoding.zoom, "wiring": encoding.plan.describe()})
    return {"made_by": _made_by(model), "targets": entries}, tensors


def unpack_targets(saved: SavedPrompt, name: str) -> list[Target]:
    """A saved prompt's targets. Errors call their images `name`."""
    images = under("image/", saved.tensors)
    pictures = {f"image/{key}": Picture(x.numpy().tobytes(), name) for key, x in images.items()}
    targets = []
    for number, entry in enumerate(saved.header["targets"]):
        masks = {
            int(k): Image.open(io.BytesIO(x.numpy().tobytes()), formats=["PNG"])
            for k, x in under(f"mask/{number}/", saved.tensors).items()
        }
        examples = []
        for index, each in enumerate(entry["examples"]):
            example = Example(pictures[each["image"]], masks.get(index), each["boxes"])
            packed = under(f"packed/{number}/{index}/", saved.tensors)
            examples.append(
                example.with_packed({k: x.numpy().tobytes() for k, x in packed.items()})
            )
        targets.append(Target(entry["name"], examples, entry["text"]))
    return targets


def stored_encodings(saved: SavedPrompt, targets: Sequence[Target]) -> list[Encoding] | None:
    """The targets' encodings, if this same model made them at this precision."""
    model, encodings = saved.model, []
    if _made_by(model) != saved.header["made_by"]:
        return None
    task = model.task_for(saved.task)
    for number, (target, entry) in enumerate(zip(targets, saved.header["targets"], strict=True)):
        has = inputs_of(target, task)
        plan = model.plan(task, replace(has, text=has.text and not entry["name_ignored"]))
        if plan.describe() != entry["wiring"]:
            return None
        whole, close = (
            [stored[str(index)].to(model.device) for index in range(len(stored))]
            for stored in (under(f"{view}/{number}/", saved.tensors) for view in ("whole", "close"))
        )
        encodings.append(Encoding(plan, whole, entry["zoom"], close, entry["name_ignored"]))
    return encodings
