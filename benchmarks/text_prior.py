"""Scores each form of CLIP RN50's text prior with no decoder: text_prior.py VOC2012

A prior is cut at whichever threshold scores best on VOC train, where it is scored.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor

import pgma
from pgma.data import pascal5i
from pgma.data.masks import VOID
from pgma.data.regions import shrink
from pgma.maps import resize
from pgma.predict.encoder import Encoder
from pgma.priors import TextCosinePrior, TextPrior
from pgma.priors.vocabulary import VOCABULARY, with_rivals

LAYER = "text.values"
THRESHOLDS = torch.arange(1, 10)[:, None, None] / 10


def overlaps(prior: Tensor, truth: Tensor, known: Tensor) -> Tensor:
    """The intersection and the union at each threshold."""
    found = resize(prior[0, 0], truth.shape) > THRESHOLDS
    both = (found * truth).sum(dim=(1, 2))
    return torch.stack([both, (found * known + truth).sum(dim=(1, 2)) - both])


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path)
    parser.add_argument("--cache", type=Path, help="keep features here")
    given = parser.parse_args()
    data, model = pascal5i(given.voc, "train"), pgma.build("pgma-rn50", "cpu", "fp32")
    encoder, layer = Encoder(model, pgma.FeatureCache(given.cache, 0)), model.backbones.use(LAYER)
    names = model.backbones.embed([data.text(name) or name for name in data.classes])
    words, softmax = model.backbones.embed(VOCABULARY)[None], TextPrior(minmax=True)

    sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(names), 2, len(THRESHOLDS)))
    for sample in data.samples:
        picture = sample.picture()
        features = encoder([picture], [layer])[layer]
        for name in sample.classes:
            index, labels = data.classes.index(name), sample.mask_on(picture, name)
            truth, known, own = shrink(labels == 1), shrink(labels != VOID), names[index][None]
            priors = {
                "The cosine": TextCosinePrior()(features, own),
                "A softmax over PASCAL's classes": softmax(features, names.roll(-index, 0)[None]),
                "A softmax over everyday words": softmax(features, with_rivals(own, words)),
                "The true mask, on the same grid": resize(truth, features.shape[2:])[None, None],
            }
            for title, prior in priors.items():
                sums[title][index] += overlaps(prior, truth, known)

    print("| Prior | mIoU |\n|---|---|")
    for title, each in sums.items():
        print(f"| {title} | {100 * (each[:, 0] / each[:, 1]).nanmean(dim=0).max():.1f} |")


if __name__ == "__main__":
    main()
