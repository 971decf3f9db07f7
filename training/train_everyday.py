"""Fit what tells other images from everyday photos: python training/train_everyday.py DATA

DATA holds VOC2012/, coco/ and fields/. It first prints how each set fares when it is left out.
"""

import argparse
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

import pgma
from pgma.data import coco20i, pascal5i, read_labelled
from pgma.predict.encoder import Encoder
from pgma.predict.everyday import class_tokens
from pgma.predict.fit_plan import spread
from pgma.storage.loading import shipped_file

PHOTOS, EACH_FIELD, PENALTY = 100, 8, 1e-4
EVERYDAY_FIELDS = ("butterflies", "clips", "dishes", "facades", "hair")


def fit(tokens: dict[str, Tensor], far: set[str]) -> dict[str, Tensor]:
    """A logistic regression, for which both kinds weigh the same."""
    x = torch.cat(list(tokens.values()))
    y = torch.cat([torch.full((len(own), 1), float(name in far)) for name, own in tokens.items()])
    weights = {"weight": torch.zeros(1, x.shape[1]), "bias": torch.zeros(1)}
    optimizer = torch.optim.LBFGS([x.requires_grad_() for x in weights.values()], max_iter=200)

    def loss() -> Tensor:
        optimizer.zero_grad()
        shares = torch.where(y > 0, 1 / y.mean(), 1 / (1 - y.mean())) / 2
        total = F.binary_cross_entropy_with_logits(F.linear(x, **weights), y, shares)
        (total := total + PENALTY * weights["weight"].square().sum()).backward()
        return total

    optimizer.step(loss)
    return {name: each.detach() for name, each in weights.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    root, encoder = parser.parse_args().data.resolve(), Encoder(pgma.load("fast"))
    photos = {"voc": pascal5i(root / "VOC2012", "train"), "coco": coco20i(root / "coco", "train")}
    fields = {folder.name: read_labelled(folder) for folder in sorted(root.glob("fields/*/"))}
    tokens = {}
    for name, data in (photos | fields).items():
        samples = spread(data.samples, PHOTOS if name in photos else EACH_FIELD)
        tokens[name] = class_tokens(encoder, [each.picture() for each in samples])
    far = fields.keys() - EVERYDAY_FIELDS
    for name, own in tokens.items():
        without = fit({other: x for other, x in tokens.items() if other != name}, far)
        print(f"{name}: {(F.linear(own, **without) > 0).float().mean():.0%} taken for far")
    save_file(fit(tokens, far), shipped_file("everyday"))


if __name__ == "__main__":
    main()
