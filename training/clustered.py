"""Model-labelled classes: backgrounds and object parts, found by clustering DINOv2's features.

They teach the decoder that a target need not be a whole object.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

import pgma
from pgma.data.labelled import LabelledSet, Sample
from pgma.data.pictures import Picture
from pgma.data.regions import shrink
from pgma.maps import resize, unit_vectors
from pgma.predict.encoder import Encoder

BACKGROUNDS, PARTS = 20, 3
LAYER = "visual.block12"
SIDE = 128
LEAST_AREA = 0.02


def _k_means(vectors: Tensor, count: int) -> Tensor:
    order = torch.randperm(len(vectors), generator=torch.Generator().manual_seed(0))
    vectors = vectors[order[:40_000]]
    centres = vectors[:count]
    for _ in range(20):
        nearest = (vectors @ centres.T).argmax(dim=1)
        centres = F.normalize(torch.zeros_like(centres).index_add(0, nearest, vectors), dim=1)
    return centres


def _snap(scores: Tensor, picture: Picture) -> Tensor:
    """Coarse (C, h, w) scores, averaged among nearby pixels of like colour: (C, SIDE, SIDE)."""
    colours = picture.pixels(SIDE).to(scores.device).permute(2, 0, 1)[None] / 255
    scores = resize(scores, (SIDE, SIDE))[None]

    def around(maps: Tensor) -> Tensor:
        padded = F.pad(maps, (4, 4, 4, 4), mode="replicate")
        return F.unfold(padded, 5, dilation=2).unflatten(1, (-1, 25))

    distance = (around(colours) - colours.flatten(2)[:, :, None]).square().sum(dim=1, keepdim=True)
    return (around(scores) * (-distance / 0.01).softmax(dim=2)).sum(dim=2).view(-1, SIDE, SIDE)


def cluster(data: LabelledSet) -> Iterator[tuple[Sample, str, NDArray[np.uint8], dict[str, int]]]:
    """For each image, label maps of its "backgrounds" and its "parts", with their classes."""
    encoder = Encoder(pgma.build("fast"))
    vectors, masks, device = {}, {}, encoder.model.device
    for sample in data.samples:
        features = encoder([sample.picture()], [LAYER])[LAYER]
        vectors[sample] = unit_vectors(features.float())[0]
        masks[sample] = {
            name: shrink(sample.mask(name) > 0, SIDE).to(device) > 0.5
            for name in sorted(sample.classes)
        }

    def region(sample: Sample, name: str | None) -> Tensor:
        nothing = torch.zeros(SIDE, SIDE, dtype=torch.bool, device=device)
        return (
            masks[sample][name] if name else ~torch.stack([nothing, *masks[sample].values()]).any(0)
        )

    def centres_of(name: str | None, samples: list[Sample], count: int) -> Tensor:
        inside = [
            vectors[s][resize(region(s, name).float(), vectors[s].shape[:2]) > 0.9] for s in samples
        ]
        return _k_means(torch.cat(inside), count)

    large = {
        name: [each for each in samples if masks[each][name].float().mean() > 4 * LEAST_AREA]
        for name, samples in data.by_class.items()
    }
    parts = {
        name: centres_of(name, samples, PARTS)
        for name, samples in large.items()
        if len(samples) > 3
    }
    backgrounds = centres_of(None, list(data.samples), BACKGROUNDS)

    for sample in data.samples:
        picture = sample.picture()
        own_parts = {name: centres for name, centres in parts.items() if sample in large[name]}
        for kind, wholes in (("backgrounds", {None: backgrounds}), ("parts", own_parts)):
            labels, values = np.zeros((SIDE, SIDE), np.uint8), {}
            for whole, centres in wholes.items():
                scores = (vectors[sample] @ centres.T * 20).softmax(dim=-1).permute(2, 0, 1)
                nearest = _snap(scores, picture).argmax(dim=0)
                for index in range(len(centres)):
                    where = ((nearest == index) & region(sample, whole)).cpu().numpy()
                    if where.mean() > LEAST_AREA:
                        name = f"{whole or 'background'}/{index}"
                        labels[where] = values[name] = len(values) + 1
            if values:
                yield sample, kind, labels, values
