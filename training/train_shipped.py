"""Retrain a shipped model: python training/train_shipped.py base VOC2012 coco --work DIR"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from sources import read_sources

import pgma
from pgma.data import LabelledSet, coco20i, pascal5i
from pgma.decoders.regional import EDGE_GAIN

MIX = {
    "voc": 0.30,
    "coco-train": 0.20,
    "coco-val": 0.13,
    "painted": 0.13,
    "restaged": 0.09,
    "backgrounds": 0.075,
    "parts": 0.075,
    "loose": 0.09,
    "layered": 0.07,
}
# The optimiser was chosen with a third of VOC's train images held out; a final run uses them all.
SETTINGS: dict[str, Any] = {
    "pool": 11600,
    "steps": 3500,
    "batch_size": 16,
    "learning_rate": 5e-3,
    "weight_decay": 0.05,
    "negatives": 0.06,
    "near_misses": 0.5,
    "hold_out": 0,
}
# All were chosen on fresh episodes of VOC's train images. Summed IoU is best a little below even
# odds, for classes left out of training too. Each bias keeps false alarms there a point under
# the aim of 4% and 5%, since the model has seen those images.
MASK_BIAS = LOGIT_BIAS = 0.25
PRESENCE_BIAS = {"base": -0.7, "fast": 0.0}


def calibrate(model: pgma.Model) -> pgma.Model:
    model.get_parameter("decoder.fine_head.bias").data += MASK_BIAS / EDGE_GAIN
    model.recipe = replace(
        model.recipe, presence_bias=PRESENCE_BIAS[model.name], logit_bias=LOGIT_BIAS
    )
    return model


def train_shipped(
    name: str, sources: dict[str, LabelledSet], work: Path, out: Path, **options: Any
) -> pgma.Model:
    settings = SETTINGS | {"mix": [MIX[each] for each in sources]}
    return pgma.train(
        pgma.build(name),
        list(sources.values()),
        out,
        cache=pgma.FeatureCache(work / "cache"),
        **settings | options,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=PRESENCE_BIAS)
    parser.add_argument("voc", type=Path)
    parser.add_argument("coco", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="for runs and 25 GB of features")
    parser.add_argument("--steps", type=int)
    unseen = parser.add_mutually_exclusive_group()
    unseen.add_argument("--pascal-fold", type=int, help="leave out this fold's classes")
    unseen.add_argument("--coco-fold", type=int, help="leave out this fold's classes, and COCO val")
    given = parser.parse_args()

    sources = read_sources(given.voc, given.coco, given.work)
    tag, options = given.model, {"steps": given.steps} if given.steps else {}
    if given.pascal_fold is not None:
        tag += f"-pascal{given.pascal_fold}"
        options["unseen"] = pascal5i(given.voc, fold=given.pascal_fold).classes
    if given.coco_fold is not None:
        tag += f"-coco{given.coco_fold}"
        options["unseen"] = coco20i(given.coco, fold=given.coco_fold).classes
        options["mix"] = [MIX[each] * (each != "coco-val") for each in sources]
        kept = sum(options["mix"]) / sum(MIX.values())
        options["pool"] = round(SETTINGS["pool"] * kept)
    model = train_shipped(given.model, sources, given.work, given.work / "runs" / tag, **options)
    calibrate(model).save(file := given.work / f"{tag}.safetensors")
    print(file)


if __name__ == "__main__":
    main()
