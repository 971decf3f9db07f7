"""The saved-prompt file: the examples' pixels, and their encoding for one model."""

import io
import os
from dataclasses import replace
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from pgma import __version__
from pgma.data.drawing import encode_image
from pgma.data.pictures import Picture
from pgma.models import Model, load
from pgma.models.archive import read_archive, write_archive
from pgma.models.encoder import digest
from pgma.models.factory import is_shipped
from pgma.models.saving import model_header, rebuild_model
from pgma.predict.prompting import Encoding, evidence_of, plan_for
from pgma.predict.segmenter import Segmenter
from pgma.predict.targets import Example, Target
from pgma.tasks import Task

FORMAT_VERSION = 1


def _png(image: Image.Image) -> Tensor:
    # Pixels alone: a photo's own file may say where it was taken.
    bare = Image.frombytes(image.mode, image.size, image.tobytes())
    return torch.frombuffer(bytearray(encode_image(bare, compress_level=1)), dtype=torch.uint8)


def _made_by(model: Model) -> str:
    return digest([__version__, model.fingerprint(), model.encoder.dtype])


def save_prompt(segmenter: Segmenter, path: str | os.PathLike[str]) -> None:
    model, tensors, targets = segmenter.model, dict[str, Tensor](), []
    for number, (target, encoding) in enumerate(
        zip(segmenter.targets, segmenter.encodings, strict=True)
    ):
        examples = []
        for index, example in enumerate(target.examples):
            if (image := f"image/{example.picture.key}") not in tensors:
                tensors[image] = _png(example.picture.image)
                example.picture.release()
            if (mask := example.mask) is not None:
                tensors[f"mask/{number}/{index}"] = _png(Image.fromarray(mask))
            examples.append({"image": image, "boxes": example.boxes})
        for view, values in (("whole", encoding.whole), ("close", encoding.close)):
            tensors |= {f"{view}/{number}/{index}": each for index, each in enumerate(values)}
        entry: dict[str, Any] = {"name": target.name, "text": target.text, "examples": examples}
        entry |= {"name_ignored": encoding.name_ignored}
        targets.append(entry | {"zoom": encoding.zoom, "wiring": encoding.plan.describe()})

    # A shipped model is named, so that the prompt follows its updates. Any other is stored.
    named = is_shipped(model)
    if not named:
        tensors |= {f"model/{name}": each for name, each in model.state_dict().items()}
    header = {
        "model": model.name if named else model_header(model),
        "made_by": _made_by(model),
        "task": segmenter.task.to_data(),
        "assume_present": segmenter.assume_present,
        "zoom": segmenter.zoom,
        "targets": targets,
    }
    write_archive(path, "prompt", FORMAT_VERSION, header, tensors)


def load_prompt(
    path: str | os.PathLike[str], model: Model | None, device: Any, precision: str
) -> Segmenter:
    header, tensors = read_archive(path, "prompt", FORMAT_VERSION)

    def under(prefix: str) -> dict[str, Tensor]:
        return {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}

    if model is None and isinstance(header["model"], str):
        model = load(header["model"], device, precision)
    elif model is None:
        model = rebuild_model(header["model"], under("model/"), path).place(device, precision)

    name = f"An example in {path}"
    pictures = {
        f"image/{k}": Picture(x.numpy().tobytes(), name) for k, x in under("image/").items()
    }
    targets = []
    for number, entry in enumerate(header["targets"]):
        masks = {
            int(k): Image.open(io.BytesIO(x.numpy().tobytes()), formats=["PNG"])
            for k, x in under(f"mask/{number}/").items()
        }
        examples = [
            Example(pictures[each["image"]], masks.get(index), each["boxes"])
            for index, each in enumerate(entry["examples"])
        ]
        targets.append(Target(entry["name"], examples, entry["text"]))

    def stored_encodings(segmenter: Segmenter) -> list[Encoding] | None:
        if _made_by(segmenter.model) != header["made_by"]:
            return None
        encodings = []
        for number, (target, entry) in enumerate(zip(targets, header["targets"], strict=True)):
            has = evidence_of(target, segmenter.task)
            has = replace(has, text=has.text and not entry["name_ignored"])
            plan = plan_for(segmenter.model, has, segmenter.task, segmenter.names[number])
            if plan.describe() != entry["wiring"]:
                return None
            whole, close = (
                [stored[str(index)].to(segmenter.model.device) for index in range(len(stored))]
                for stored in (under(f"whole/{number}/"), under(f"close/{number}/"))
            )
            encodings.append(Encoding(plan, whole, entry["zoom"], close, entry["name_ignored"]))
        return encodings

    return Segmenter(
        model,
        targets,
        task=Task(**header["task"]),
        assume_present=header["assume_present"],
        zoom=header["zoom"],
        _stored=stored_encodings,
    )
