"""Train a config on every fold, score it, and print that beside the published figures.

Start it with `torchrun --nproc-per-node N` for N GPUs. The same command again resumes.
"""

import argparse
import math
import statistics
from pathlib import Path

from mmengine import Config
from mmengine.runner import Runner

import pgma
from pgma import processes
from pgma.data import benchmarks

SHOTS = (1, 5)
# PGMA-Net's Tables I, II and VIII: each fold and the mean at one shot, then the same at five.
PUBLISHED = {
    ("pgma-rn50", "pascal5i"): ("73.4 80.8 70.5 71.7 74.1", "74.0 81.5 71.9 73.3 75.2"),
    ("pgma-rn101", "pascal5i"): ("76.8 82.3 75.7 75.7 77.6", "77.7 82.7 76.9 77.0 78.6"),
    ("pgma-vitb16", "pascal5i"): ("74.0 81.9 66.8 73.7 74.1", "74.5 82.2 67.2 74.4 74.6"),
    ("pgma-rn50-lite", "pascal5i"): ("- - - - 73.1",),
    ("pgma-in1k-rn50", "pascal5i"): ("- - - - 65.0",),
    ("pgma-rn50", "coco20i"): ("49.9 56.7 55.8 54.7 54.3", "49.5 61.7 59.1 57.9 57.1"),
    ("pgma-rn101", "coco20i"): ("55.2 62.7 60.3 59.4 59.4", "55.9 65.9 63.4 61.9 61.8"),
}


def train(file: Path, fold: int, out: Path, changes: dict[str, int]) -> pgma.Model:
    config, count = Config.fromfile(file), processes.join()[1]
    config.merge_from_dict(changes | {"work_dir": str(out)})
    for loader in (config.train_dataloader, config.val_dataloader):
        loader.dataset.data.fold = fold
    if count > 1:
        # Each process takes a batch of its own, so the episodes in all stay as many.
        config.train_cfg.max_iters = math.ceil(config.train_cfg.max_iters / count)
        config.launcher = "pytorch"
        config.model_wrapper_cfg = {"find_unused_parameters": True, "device_ids": None}
    Runner.from_cfg(config).train()
    return pgma.load(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--folds", type=int, nargs="+", default=[*benchmarks.FOLDS])
    parser.add_argument("--runs", type=Path, default="runs")
    parser.add_argument("--steps", type=int, help="in place of the config's, for a trial")
    parser.add_argument("--episodes", type=int, default=1000, help="scored on each fold")
    given = parser.parse_args()
    config = Config.fromfile(given.config)
    data, recipe = config.train_dataloader.dataset.data, config.model.model.type
    changes = {} if given.steps is None else {"train_cfg.max_iters": given.steps}

    scores: dict[int, dict[int, float]] = {shots: {} for shots in SHOTS}
    for fold in given.folds:
        out = given.runs / f"{recipe}-{data.type}" / str(fold)
        model = train(given.config, fold, out, changes)
        scored = getattr(benchmarks, data.type)(data.root, "val", fold=fold)
        for shots in SHOTS:
            report = pgma.evaluate(model, scored, shots=shots, episodes=given.episodes, fit=False)
            scores[shots][fold] = report.miou
            if processes.join()[0] == 0:
                report.save(out / f"{shots}-shot.json")

    rows = [[f"{recipe} on {data.type}", *(f"Fold {x}" for x in benchmarks.FOLDS), "mIoU"]]
    rows.append(["---"] * len(rows[0]))
    published = dict(zip(SHOTS, PUBLISHED.get((recipe, data.type), ()), strict=False))
    for shots, own in scores.items():
        cells = [f"{own[x]:.1f}" if x in own else "-" for x in benchmarks.FOLDS]
        rows.append([f"{shots}-shot", *cells, f"{statistics.fmean(own.values()):.1f}"])
        if shots in published:
            rows.append([f"{shots}-shot, published", *published[shots].split()])
    if processes.join()[0] == 0:
        print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
