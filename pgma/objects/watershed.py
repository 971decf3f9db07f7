"""The splitter for things that are small or packed."""

import math
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from itertools import product

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor

from pgma.data.object_maps import Ids
from pgma.data.pictures import Picture
from pgma.data.regions import bounds
from pgma.fitting.base import Track
from pgma.objects.base import Objects, Scene, Splitter, diameters, means
from pgma.objects.basins import flood
from pgma.objects.crops import depths, draw_crop, enlarged, resample
from pgma.objects.network import BorderNet, network_input
from pgma.objects.teaching import teach
from pgma.registry import SPLITTERS
from pgma.storage.archive import under
from pgma.storage.loading import shipped_file

# Images are scaled so that objects are about this many pixels across, or within a factor of it.
DIAMETER, NEAR_ENOUGH, MOST_SCALE = 32, 1.6, 2.0
TILE, TILE_MARGIN = 512, 64
WALL, REDRAW, SPECK, MISFIT = 0.5, 0.7, 0.25, 2
# A closer look than a mask's thickness suggests has these limits, and must be this sure.
MOST_PIXELS, CLOSEST_LOOK, SURE = 2**21, 1.5, 0.76
CROP, BATCH, LEARNING_RATE, SEED = 96, 6, 4e-4, 0
# The shares of the steps and of the learning rate that a warm start takes.
WARM_STEPS, WARM_RATE = 0.25, 0.5


@cache
def _shipped() -> dict[str, Tensor]:
    return load_file(shipped_file("splitter"))


def _network(weights: Mapping[str, Tensor]) -> BorderNet:
    with torch.device("meta"):
        net = BorderNet()
    net.load_state_dict({name: x.float() for name, x in weights.items()}, assign=True)
    return net.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]


@SPLITTERS.register("watershed")
class WatershedSplitter(Splitter):
    """A small network finds centres and borders, and a watershed follows them.

    The network goes on learning, for `steps`, from examples that tell objects apart.
    """

    def __init__(self, *, device: torch.device, dtype: torch.dtype, steps: int = 150) -> None:
        super().__init__(device=device, dtype=dtype)
        self.steps = steps

    def learn(self, scenes: Iterable[Scene], track: Track) -> Mapping[str, Tensor]:
        scenes = [x for x in scenes if x.ids.any()]
        if not scenes:
            return {}
        learnt = {
            "diameter": torch.tensor(np.median(np.concatenate([x.anchors[:, 2] for x in scenes])))
        }
        if not self.steps:
            return learnt
        rng = np.random.default_rng(SEED)
        span = (DIAMETER / NEAR_ENOUGH, DIAMETER * NEAR_ENOUGH)

        def batch() -> Tensor:
            chosen = rng.integers(len(scenes), size=BATCH)
            return torch.stack([draw_crop(scenes[index], span, CROP, rng) for index in chosen])

        with torch.inference_mode(False), torch.enable_grad():
            earlier = under("net/", self.learnt)
            net = _network(earlier or _shipped())
            steps, rate = (WARM_STEPS, WARM_RATE) if earlier else (1, 1)
            optimizer = torch.optim.AdamW(
                net.parameters(), rate * LEARNING_RATE, (0.9, 0.98), fused=True
            )
            teach(net, optimizer, batch, math.ceil(steps * self.steps), track)
        return learnt | {f"net/{name}": x.half() for name, x in net.state_dict().items()}

    @cached_property
    def _net(self) -> BorderNet:
        return _network(under("net/", self.learnt) or _shipped()).to(self.device, self.dtype)

    def split(self, picture: Picture, probability: NDArray[np.float32]) -> Objects:
        inside = probability > 0.5
        x0, y0, x1, y1 = bounds(inside)
        margin = int(thickness := _thickness(inside))
        window = np.s_[max(y0 - margin, 0) : y1 + margin, max(x0 - margin, 0) : x1 + margin]
        image, rough = np.asarray(picture.image)[window], probability[window]
        found = self._at_best_scale(image, rough, thickness)
        ids = np.zeros(inside.shape, np.int32)
        ids[window] = found.ids
        return self._without_specks(Objects(ids, found.scores))

    def _at_best_scale(
        self, image: NDArray[np.uint8], probability: NDArray[np.float32], thickness: float
    ) -> Objects:
        scale = _scale_for(min(1.2 * thickness, 2 * float(self.learnt.get("diameter", math.inf))))
        found, used = self._split_at(image, probability, scale), scale
        # A packed mask is far thicker than its objects. From too close, texture looks like them.
        closest = min(math.sqrt(MOST_PIXELS / probability.size), CLOSEST_LOOK)
        while (scale := 2 * scale) <= closest:
            closer = self._split_at(image, probability, scale)
            if closer.sureness > max(found.sureness, SURE):
                found, used = closer, scale
        scale = _scale_for(_typical(found.ids) or thickness)
        trusted = "diameter" in self.learnt or found.sureness > SURE
        if trusted and abs(math.log(scale / used)) > math.log(NEAR_ENOUGH):
            return self._split_at(image, probability, scale)
        return found

    def _split_at(
        self, image: NDArray[np.uint8], probability: NDArray[np.float32], scale: float
    ) -> Objects:
        size = probability.shape[::-1]
        working = [max(round(side * scale), 1) for side in size]
        maps = self._maps(network_input(resample(image, working), resample(probability, working)))
        chance = REDRAW * resample(maps[0], size) + (1 - REDRAW) * probability
        coarser = working if scale < 1 else size
        own, depth, border = (resample(each, coarser) for each in (chance, *maps[1:]))
        ids = flood(own > 0.5, depth, border, WALL)
        # Where the network foresaw another shape, an object is more likely wrong.
        misfit = means(ids, abs(depth - depths(ids)[0]))
        scores = means(ids, own) * (1 - MISFIT * misfit).clip(0)
        return Objects(enlarged(ids, chance > 0.5), scores)

    def _without_specks(self, found: Objects) -> Objects:
        typical = min(_typical(found.ids), float(self.learnt.get("diameter", math.inf)))
        areas = np.bincount(found.ids.ravel())
        kept = areas >= math.pi / 4 * (SPECK * typical) ** 2
        return found._replace(ids=found.ids * kept[found.ids])

    def _maps(self, inputs: Tensor) -> NDArray[np.float32]:
        """The network's three maps, tile by tile. They are zero far from the target."""
        maps = torch.zeros(3, *inputs.shape[1:])
        for top, left in product(*(range(0, side, TILE) for side in inputs.shape[1:])):
            y, x = max(top - TILE_MARGIN, 0), max(left - TILE_MARGIN, 0)
            tile = inputs[:, y : top + TILE + TILE_MARGIN, x : left + TILE + TILE_MARGIN]
            if tile[3].max() > 0:
                with torch.no_grad():
                    logits = self._net(tile[None].to(self.device, self.dtype))[0]
                own = logits[:, top - y :, left - x :][:, :TILE, :TILE]
                maps[:, top : top + TILE, left : left + TILE] = own.sigmoid().cpu()
        return maps.numpy()


def _scale_for(diameter: float) -> float:
    return min(DIAMETER / diameter, MOST_SCALE)


def _typical(ids: Ids) -> float:
    """The median diameter, with each weighing as much as itself, so that specks count little."""
    if not (sizes := diameters(ids)).size:
        return 0
    return float(np.quantile(sizes, 0.5, weights=sizes, method="inverted_cdf"))


def _thickness(mask: NDArray[np.bool_]) -> float:
    """The diameter of discs whose pixels lie, on average, as deep as this mask's."""
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)
    return 6 * float(depth[1:-1, 1:-1][mask].mean())
