"""Score and time napari-convpaint, a peer, by the protocol of domains.py.

It trains its default CatBoost on DINOv2-S at each image's own size. It is made for scribbles, so it
gets 2,250 pixels of each example's mask, drawn at random and a third of them on the target.
"""

import argparse
import contextlib
import io
import time
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from statistics import mean
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from domains import EXAMPLES, QUERIES, RUNS, print_table, read_set, score

from pgma.backbones import DinoV2
from pgma.data import Picture
from pgma.data.labelled import Sample

BACKGROUND, TARGET = 1, 2


class Features(torch.nn.Module):
    """The DINOv2-S weights of pgma's models, in place of the code that Convpaint would download.

    Each image passes once. `spared` is the time that repeats would have taken.
    """

    def __init__(self) -> None:
        super().__init__()
        self.net, self.seen, self.spared = DinoV2(size=518).net, {}, 0.0

    def forward_features(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        if (key := hash(images.numpy().tobytes())) in self.seen:
            self.spared += self.seen[key][1]
        else:
            began = time.process_time()
            self.seen[key] = self.net.forward_features(images)[:, 1:], time.process_time() - began
        return {"x_norm_patchtokens": self.seen[key][0]}

    def clock(self) -> float:
        return time.process_time() + self.spared


class Peer:
    """Convpaint, trained on some examples, with as much of a `Segmenter` as `score` uses."""

    def __init__(self, examples: Sequence[Sample], name: str) -> None:
        from napari_convpaint import ConvpaintModel

        self.model = ConvpaintModel("dinov2")
        self.model.set_param("channel_mode", "rgb")
        pictures = [each.picture() for each in examples]
        marks = [scribbles(x.mask_on(p, name)) for x, p in zip(examples, pictures, strict=True)]
        with contextlib.redirect_stdout(io.StringIO()):
            self.model.train([planes(each) for each in pictures], marks)

    def map(self, images: Iterable[Path]) -> Iterator[Any]:
        for picture in map(Picture, images):
            found = self.model.segment(planes(picture)) == TARGET
            yield SimpleNamespace(picture=picture, mask=found.copy, certainty=found.mean())


def planes(picture: Picture) -> np.ndarray:
    return np.moveaxis(np.asarray(picture.image), -1, 0)


def scribbles(mask: np.ndarray) -> np.ndarray:
    marks, rng = np.zeros(mask.shape, np.uint8), np.random.default_rng(0)
    for value, label, count in ((0, BACKGROUND, 1500), (1, TARGET, 750)):
        marks.flat[rng.permutation(np.flatnonzero(mask == value))[:count]] = label
    return marks


def score_class(net: Features, samples: list[Sample], name: str, shots: int) -> dict[str, float]:
    """The means over a class's runs of the IoU, and of the core-seconds to train and to query."""
    runs, queries = [], samples[EXAMPLES : EXAMPLES + QUERIES]
    for places in RUNS[shots]:
        began = net.clock()
        peer = Peer([samples[place] for place in places], name)
        trained = net.clock()
        iou, _ = score(peer, queries, name)
        runs.append((iou, trained - began, (net.clock() - trained) / len(queries)))
    return dict(zip(("iou", "train", "query"), map(mean, zip(*runs, strict=True)), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, help="folders with images/ and masks/")
    parser.add_argument("--shots", nargs="+", type=int, choices=list(RUNS), default=[3])
    args = parser.parse_args()
    if not find_spec("napari_convpaint"):
        parser.exit(message="Convpaint is not installed: pip install napari-convpaint pyqt6\n")
    from napari_convpaint.feature_extractors.dino import Dinov2Features

    net, sets = Features(), {}
    Dinov2Features.create_model = staticmethod(lambda _: net)
    for folder in args.sets:
        net.seen.clear()
        for name, samples in read_set(folder).by_class.items():
            samples = sorted(samples, key=lambda sample: sample.image.name)
            for shots in args.shots if len(samples) > EXAMPLES else ():
                scores = sets.setdefault(folder.name, {}).setdefault(str(shots), {})
                scores[name] = score_class(net, samples, name, shots)
                print(folder.name, name, shots, scores[name], flush=True)
    print_table(sets, args.shots)
    for shots in args.shots:
        runs = [run for scores in sets.values() for run in scores[str(shots)].values()]
        train, query = (mean(run[part] for run in runs) for part in ("train", "query"))
        print(f"{shots}-shot, in core-seconds: {train:.1f} to train, and {query:.2f} a query")


if __name__ == "__main__":
    main()
