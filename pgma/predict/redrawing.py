"""Redrawing a mask's outline with SAM, as far as SAM sees the same regions."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from pgma.data.object_maps import Ids, regions
from pgma.data.pictures import Picture
from pgma.data.regions import bounds
from pgma.maps import resize
from pgma.models import Model
from pgma.models.sam import load_sam
from pgma.predict.crops import CELLS, box_of

# SAM reads a crop round the finds, which gives it more detail than a larger input would for less.
SIDE, MARGIN, LEAST_CROP = 512, 1.4, 0.3
MOST_REGIONS, LEAST_CELLS = 8, 40
# Beyond this, a larger logit of SAM's is no surer.
FIRM = 3.0
# A reading has no say below this IoU with its region, such as the disc within a ring, and has
# its full say from that.
LEAST_IOU, ENOUGH_IOU = 0.35, 0.6


class Readings(NamedTuple):
    """SAM's three readings of each of N regions, on the part `window` of the mask's grid."""

    window: tuple[slice, slice]
    logits: Tensor  # (3, h, w): those of each cell's nearest region
    owners: Tensor  # (h, w): that region, from 1, or 0 if SAM was not asked about it
    traits: Tensor  # (N, 3, 6)


def _largest_regions(mask: NDArray[np.bool_]) -> Ids:
    """The regions that are worth asking about, numbered from 1."""
    ids = regions(mask)
    areas = np.bincount(ids.ravel())[1:]
    chosen = [x for x in np.argsort(-areas, stable=True)[:MOST_REGIONS] if areas[x] >= LEAST_CELLS]
    numbers = np.zeros(len(areas) + 1, np.int32)
    numbers[np.array(chosen, int) + 1] = np.arange(len(chosen)) + 1
    return numbers[ids]


def _traits(readings: Tensor, scores: Tensor, region: Tensor, chances: Tensor) -> Tensor:
    """For a region's (3, h, w) readings: their IoU with it, the share of it that they cover, the
    target's chance inside them, SAM's own score, the region's size, and one.
    """
    inside, area = readings > 0, region.sum()
    both, own = (inside & region).sum(dim=(1, 2)), inside.sum(dim=(1, 2))
    chance = (inside * chances).sum(dim=(1, 2)) / (own + 1)
    each = [both / (own + area - both), both / area, chance, scores, area.sqrt() / CELLS]
    return torch.stack(torch.broadcast_tensors(*each, torch.ones(())), dim=1)


def ask_sam(model: Model, picture: Picture, logits: Tensor) -> Readings | None:
    """Prompt SAM with a box round each region of (CELLS, CELLS) logits, if any is large enough."""
    mask = (logits > 0).numpy()
    if not (ids := _largest_regions(mask)).any():
        return None
    box = np.reshape(bounds(ids > 0), (2, 2))
    side = int(np.clip(MARGIN * np.ptp(box, axis=0).max(), LEAST_CROP * CELLS, CELLS))
    left, top = ((box.sum(axis=0) - side) // 2).clip(0, CELLS - side).tolist()
    window = np.s_[top : top + side, left : left + side]
    crop = picture.crop(box_of((left / CELLS, top / CELLS, side / CELLS), picture.size))

    sam, own = load_sam(SIDE, model.device, model.compute_dtype), torch.from_numpy(ids[window])
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(ids[window])]
    found = sam.decode(sam.encode(crop.pixels(SIDE)), boxes=torch.tensor(boxes) / side)
    readings, chances = resize(found.logits, own.shape), logits[window].sigmoid()
    traits = [
        _traits(readings[index], scores, own == index + 1, chances)
        for index, scores in enumerate(found.scores)
    ]
    nearest = ndimage.distance_transform_edt(
        ~mask[window], return_distances=False, return_indices=True
    )
    owners = own[*torch.from_numpy(nearest)].long()
    (nearest_logits,) = readings.gather(0, (owners - 1).clamp(min=0).expand(1, 3, -1, -1))
    return Readings(window, nearest_logits, owners, torch.stack(traits))


def sam_vote(readings: Readings, weights: Tensor) -> Tensor:
    """What to add to the window's logits.

    Three rows of `weights` on the traits choose among a region's readings, and say how much they
    count inside the outline and outside it.
    """
    choice, *gains = (readings.traits @ weights.view(3, -1).T).unbind(dim=-1)
    agrees = ((readings.traits[..., 0] - LEAST_IOU) / (ENOUGH_IOU - LEAST_IOU)).clamp(0, 1)
    shares = choice.softmax(dim=1) * agrees
    inside, outside = (
        F.pad(shares * F.softplus(each), (0, 0, 1, 0)).T[:, readings.owners] for each in gains
    )
    firmness = (readings.logits / FIRM).tanh()
    return (firmness * torch.where(firmness > 0, inside, outside)).sum(dim=0)


def redraw(model: Model, picture: Picture, logits: Tensor) -> Tensor:
    """One target's logits, with SAM's vote."""
    if logits.max() <= 0:
        return logits
    fine = resize(logits, (CELLS, CELLS)).clone()
    if (readings := ask_sam(model, picture, fine)) is None:
        return logits
    fine[readings.window] += sam_vote(readings, torch.tensor(model.recipe.redrawing))
    return fine
