"""Running encoded targets on pictures: whole, and then on tiles or crops."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from pgma.data.pictures import Box, Picture
from pgma.decoders import Decoded
from pgma.hardware import Batcher
from pgma.models.plan import Node, Plan
from pgma.predict.crops import blend, box_of, small_places, worth_cropping
from pgma.predict.encoder import Encoder
from pgma.predict.prompting import Encoding, predicting
from pgma.predict.zoom import Mosaic, gated, tiles, usable_zoom


def run_prompts(
    encoder: Encoder, pictures: Sequence[Picture], prompts: Sequence[tuple[Plan, list[Tensor]]]
) -> list[Decoded]:
    """Each prompt on a batch. Work on what a prompt shares with the one before is not repeated."""
    outputs, given = [], dict[Node, Tensor]()
    with predicting(encoder.model):
        values = encoder.query_inputs([plan for plan, _ in prompts], pictures)
        for plan, encoded in prompts:
            own = zip(plan.prompt_nodes, encoded, strict=True)
            given |= (new := {node: x for node, x in own if given.get(node) is not x})
            values = {node: x for node, x in values.items() if node.prompt_nodes.isdisjoint(new)}
            values |= {node: x.expand(len(pictures), *x.shape[1:]) for node, x in new.items()}
            outputs.append(encoder.model.run(plan, values, shared=len(prompts) > 1))
    return [Decoded(*(x.to("cpu", torch.float32) for x in each)) for each in outputs]


def look_closer(
    encoder: Encoder,
    batcher: Batcher,
    picture: Picture,
    encodings: Sequence[Encoding],
    zoom: int | None,
    logits: list[Tensor],
    presences: list[float],
) -> None:
    """Update the entries of the targets that zoom. Those at one zoom share its tiles."""
    groups = defaultdict(list)
    for index, encoding in enumerate(encodings):
        if (own := zoom or usable_zoom(encoding.zoom, picture.size)) > 1:
            groups[own].append(index)
    for own, members in groups.items():
        boxes = tiles(picture.size, own)
        mosaics = [Mosaic(picture.size, boxes[0], logits[i].shape[-1]) for i in members]
        prompts = [(encodings[i].plan, encodings[i].close) for i in members]

        def on_tiles(
            batch: Sequence[Box], prompts: list[tuple[Plan, list[Tensor]]] = prompts
        ) -> list[Decoded]:
            return run_prompts(encoder, [picture.crop(box) for box in batch], prompts)

        for batch, outputs in batcher.run(boxes, on_tiles):
            for index, mosaic, decoded in zip(members, mosaics, outputs, strict=True):
                for box, tile, presence in zip(batch, *decoded, strict=True):
                    mosaic.add(gated(tile, float(presence)), box)
                    presences[index] = max(presences[index], float(presence))
        for index, mosaic in zip(members, mosaics, strict=True):
            logits[index] = mosaic.merged(logits[index], own)
    picture.release()


def look_again(
    encoder: Encoder,
    picture: Picture,
    encodings: Sequence[Encoding],
    logits: list[Tensor],
    but: Collection[int],
) -> None:
    """Update the logits of targets that do not zoom, from crops round finds that are small."""
    room = encoder.model.recipe.second_looks * worth_cropping(picture.size)
    for index, encoding in enumerate(encodings):
        if not room or encoding.zoom > 1 or index in but or logits[index].max() <= 0:
            continue
        for place in small_places((logits[index] > 0).numpy())[:room]:
            box, prompt = box_of(place, picture.size), encoding.close or encoding.whole
            (close,) = run_prompts(encoder, [picture.crop(box)], [(encoding.plan, prompt)])
            logits[index] = blend(logits[index], close.logits[0], box, picture.size)
            room -= 1
    picture.release()
