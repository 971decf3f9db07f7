"""Pictures as a fitted head sees them: whole, or tile by tile."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from pgma.data.pictures import Box, Picture
from pgma.data.regions import shrink
from pgma.fitting import View
from pgma.hardware import multiplies_in_bf16
from pgma.maps import resize
from pgma.models import Model
from pgma.models.backbones import Features
from pgma.predict.encoder import Encoder, from_bytes
from pgma.predict.fit_plan import FitPlan, spread
from pgma.predict.prompting import predicting
from pgma.predict.targets import Example
from pgma.predict.zoom import GRID, example_tiles, tiles

# Each tile of an example costs a pass of the backbone, so all the examples share this many.
TILES_TO_FIT_ON = 40


def channels(model: Model, plan: FitPlan) -> int:
    """How wide a view's features are. A tile also has the whole image's, as context."""
    return sum(model.backbones.shape(x).channels for x in plan.layers) * min(plan.zoom, 2)


def joined(features: Features, plan: FitPlan) -> Tensor:
    """The head's layers, side by side on one grid: (B, C, h, w)."""
    side = min(GRID, *(features[layer].shape[-1] for layer in plan.layers))
    return torch.cat([resize(features[x].float(), (side, side)) for x in plan.layers], dim=1)


def look(
    encoder: Encoder, plan: FitPlan, picture: Picture, boxes: Sequence[Box]
) -> Iterator[tuple[Box, Tensor, Tensor]]:
    """Each box, with its (1, C, h, w) features and its (1, 3, S, S) pixels."""

    def features_of(part: Picture) -> Tensor:
        with predicting(encoder.model):
            return joined(encoder([part], plan.layers), plan)

    whole = features_of(picture)
    for box in boxes:
        tile, features = picture.crop(box), whole
        if plan.zoom > 1:
            features = torch.cat([features_of(tile), _part(whole, box, picture.size)], dim=1)
        yield box, features, from_bytes(tile.pixels(plan.side)[None].to(whole.device))
    picture.release()


def _part(maps: Tensor, box: Box, size: tuple[int, int]) -> Tensor:
    """What lies in a box of an image's (1, C, n, n) maps, on as fine a grid."""
    cells = maps.shape[-1]
    centres = (torch.arange(cells, device=maps.device) + 0.5) / cells
    xs, ys = ((box[i] + centres * (box[i + 2] - box[i])) / size[i] * 2 - 1 for i in (0, 1))
    grid = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)
    return F.grid_sample(maps, grid[None].clamp(1 / cells - 1, 1 - 1 / cells), align_corners=False)


def example_views(
    encoder: Encoder, plan: FitPlan, examples: Sequence[Sequence[Example]]
) -> Iterator[View]:
    """The views to fit on, from each target's examples. Targets share an image's views."""
    by_picture: dict[str, dict[int, Example]] = defaultdict(dict)
    for target, own in enumerate(examples):
        for example in own:
            by_picture[example.picture.key][target] = example
    brief = encoder.model.compute_dtype.itemsize == 2 and multiplies_in_bf16(torch.device("cpu"))
    for held in by_picture.values():
        picture = next(iter(held.values())).picture
        masks = {target: np.asarray(example.mask) for target, example in held.items()}
        boxes = _tiles_of(list(masks.values()), plan.zoom, TILES_TO_FIT_ON // len(by_picture))
        marked = {target: example.known for target, example in held.items()}
        for (x0, y0, x1, y1), features, image in look(encoder, plan, picture, boxes):
            cover, known = torch.zeros(2, len(examples), plan.side, plan.side)
            for target, mask in masks.items():
                cover[target] = shrink(mask[y0:y1, x0:x1], plan.side)
                said = marked[target]
                known[target] = 1 if said is None else shrink(said[y0:y1, x0:x1], plan.side)
            features = features[0].to("cpu", torch.bfloat16 if brief else torch.float32)
            yield View(features, image[0].cpu(), cover, known)


def _tiles_of(masks: Sequence[NDArray[np.bool_]], zoom: int, count: int) -> list[Box]:
    """Some of an image's tiles: those that show each target best, then others from all over."""
    height, width = masks[0].shape
    every = tiles((width, height), zoom)
    each = max(count // (2 * len(masks)), 1)
    best = dict.fromkeys(box for mask in masks for box in example_tiles(mask, every, each))
    rest = [box for box in every if box not in best]
    return [*best, *spread(rest, count - len(best))]
