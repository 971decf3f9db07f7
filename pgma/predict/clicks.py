"""From clicks to the outline of what they mean."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgma.data.pictures import Picture
from pgma.data.regions import enlarge
from pgma.models.sam import load_sam

SIDE = 1024
# An encoded image takes about 10 MB.
IMAGES_KEPT = 8
# SAM's own score favours a part, and a user mostly means the whole.
SIZE_BONUS = 0.3
# The scene comes within a few cells of three sides, and is so much larger than the next reading.
RIM, SCENE_RATIO = 2, 10

type Point = tuple[float, float]


class _Click(NamedTuple):
    """`x` and `y` are fractions of the image, and `on` says whether it is on the object."""

    x: float
    y: float
    on: bool

    def within(self, logits: Tensor) -> Tensor:
        """Whether each of some (..., h, w) maps holds it."""
        height, width = logits.shape[-2:]
        return logits[..., int(self.y * height), int(self.x * width)] > 0


def _sizes(masks: Tensor) -> Tensor:
    """Each reading's area, or zero for one that is not the whole object but all the scene."""
    areas = masks.sum(dim=(1, 2))
    rims = (masks[:, :RIM], masks[:, -RIM:], masks[..., :RIM], masks[..., -RIM:])
    sides = torch.stack([each.flatten(1).any(dim=1) for each in rims]).sum(dim=0)
    return areas * ((sides < 3) | (areas <= SCENE_RATIO * areas.sort().values[-2]))


class _Encoded:
    """An image that SAM has seen, and the outline of each set of clicks that it was asked for."""

    def __init__(self, picture: Picture) -> None:
        self.sam = load_sam(SIDE)
        self.embedding = self.sam.encode(picture.pixels(SIDE))
        self._outlines: dict[tuple[_Click, ...], Tensor] = {}

    def outline(self, *clicks: _Click) -> Tensor:
        """The logits of one object: the reading that best agrees with all its clicks."""
        if clicks not in self._outlines:
            given = torch.tensor([clicks], dtype=torch.float32)
            (logits,), (scores,) = self.sam.decode(
                self.embedding, given[..., :2], given[..., 2].int()
            )
            wrong = torch.stack([each.within(logits) != each.on for each in clicks]).sum(dim=0)
            merit = scores + SIZE_BONUS * _sizes(logits > 0).log1p() - 10 * wrong
            self._outlines[clicks] = logits[merit.argmax()].clone()
        return self._outlines[clicks]


_recent: OrderedDict[str, _Encoded] = OrderedDict()
_lock = threading.RLock()


def encode_for_clicks(picture: Picture) -> _Encoded:
    """Do the slow part of a first click, unless it has been done."""
    with _lock:
        _recent[picture.key] = encoded = _recent.pop(picture.key, None) or _Encoded(picture)
        if len(_recent) > IMAGES_KEPT:
            _recent.popitem(last=False)
        return encoded


def clicked_mask(
    picture: Picture, points: Sequence[Point], background_points: Sequence[Point] = ()
) -> NDArray[np.bool_]:
    """The objects at some points, less the parts at others.

    A point outside the outlines so far adds the object there. Any other redraws those it is in.
    """
    width, height = picture.size
    clicks = [
        _Click((int(x) + 0.5) / width, (int(y) + 0.5) / height, on)
        for on, own in ((True, points), (False, background_points))
        for x, y in own
    ]
    objects: list[list[_Click]] = []
    with _lock:
        encoded = encode_for_clicks(picture)
        for click in clicks:
            hit = [each for each in objects if click.within(encoded.outline(*each))]
            for each in hit:
                each.append(click)
            if click.on and not hit:
                objects.append([click])
        logits = torch.stack([encoded.outline(*each) for each in objects]).amax(dim=0)
    return enlarge(logits, picture.size) > 0
