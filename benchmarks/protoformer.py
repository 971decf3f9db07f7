"""Train ProtoFormer briefly on one PASCAL-5i fold, and set it beside its own prior mask."""

import argparse
import statistics
from pathlib import Path

import pgma
from pgma.data import pascal5i

RECIPE = "protoformer-rn50"
SHORT = {"batch_size": 4, "pool": 700, "optimizer": "muon", "schedule": "cosine", "hold_out": 0}
THRESHOLDS = (0.4, 0.5, 0.6, 0.7)
SEEDS = range(5)


def prior_mask(threshold: float) -> pgma.Model:
    return pgma.build(RECIPE, decoder={"type": "mean", "threshold": threshold})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voc", type=Path)
    parser.add_argument("--fold", type=int, default=1)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--split", default="val")
    parser.add_argument("--masks")
    parser.add_argument("--runs", type=Path, default="runs")
    parser.add_argument("--cache", type=Path, help="keep features here")
    given = parser.parse_args()

    cache = pgma.FeatureCache(given.cache)
    training = pascal5i(given.voc, "train", fold=given.fold)
    out = given.runs / f"protoformer{given.fold}"
    model = pgma.train(pgma.build(RECIPE), training, out, cache=cache, steps=given.steps, **SHORT)

    def on_training_classes(threshold: float) -> float:
        return pgma.evaluate(prior_mask(threshold), training, episodes=15, cache=cache).miou

    threshold = max(THRESHOLDS, key=on_training_classes)
    scored = pascal5i(given.voc, given.split, fold=given.fold, masks=given.masks)
    print("| | Shots | mIoU | Standard deviation over seeds |\n|---|---|---|---|")
    for shots in (1, 5):
        for title, each in ((RECIPE, model), (f"Prior over {threshold}", prior_mask(threshold))):
            runs = [pgma.evaluate(each, scored, shots=shots, seed=x, cache=cache) for x in SEEDS]
            scores = [report.miou for report in runs]
            mean, spread = statistics.mean(scores), statistics.stdev(scores)
            print(f"| {title} | {shots} | {mean:.1f} | {spread:.1f} |", flush=True)


if __name__ == "__main__":
    main()
