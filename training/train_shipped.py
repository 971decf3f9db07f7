"""Retrain a shipped model: python training/train_shipped.py base VOC2012 coco --work DIR"""

import argparse
from pathlib import Path
from typing import Any

from sources import read_sources

import pgma
from pgma.data.labelled import LabelledSet

MIX = {
    "voc": 0.31,
    "coco-train": 0.22,
    "coco-val": 0.14,
    "painted": 0.15,
    "backgrounds": 0.09,
    "parts": 0.09,
}
SETTINGS = {
    "base": {"pool": 9000, "steps": 3000},
    "fast": {"pool": 6000, "steps": 2500},
}


def train_shipped(
    name: str, sources: dict[str, LabelledSet], work: Path, out: Path, **options: Any
) -> pgma.Model:
    settings = {"batch_size": 16, "learning_rate": 4e-3, "weight_decay": 0.05, "hold_out": 0}
    return pgma.train(
        pgma.build(name, precision="fp32"),
        list(sources.values()),
        out,
        cache=pgma.FeatureCache(work / "cache"),
        mix=[MIX[source] for source in sources],
        **settings | SETTINGS[name] | options,
    )
