"""The PGMA-Net paper's experiments that take more than one `pgma eval`."""

import argparse
from pathlib import Path
from typing import Any

import torch
from speed import example, get_model, photos
from torch.utils.flop_counter import FlopCounterMode
from yardstick import seconds

import pgma
from pgma.data import LabelledSet, pascal5i
from pgma.tasks import Task

TEXT, VISUAL = ["text"], ["text", "prototype"]


def _row(priors: list[str], *orders: str) -> Task:
    on_support = ["mask", "support_text"] if "prototype" in priors else []
    pairs: list[Any] = [*priors]
    for order in orders:
        pairs += [(prior, f"{order}self") for prior in priors]
        pairs += [(prior, f"{order}cross") for prior in on_support]
    return Task("row", pairs, examples="mask" if on_support else "none")


ORDERS = {"": [], ", A": [""], ", A'": ["high_order_"], ", A and A'": ["", "high_order_"]}
SCORED: dict[str, dict[str, dict[str, Any]]] = {
    "tasks": {
        "1 shot": {},
        "5 shots": {"shots": 5},
        "name alone": {"task": "zss"},
        "box": {"task": "bbox"},
        "co-segmentation": {"task": "coseg"},
    },
    "robustness": {f"masks grown by {n} px": {"grow_masks": n} for n in (-20, -10, -5, 5, 10, 20)}
    | {f"noise of {n}": {"noise": n} for n in (10, 25, 50)},
    "table6": {
        title + suffix: {"task": _row(priors, *orders)}
        for title, priors in (("query", TEXT), ("query and support", VISUAL))
        for suffix, orders in ORDERS.items()
    },
}
# Each is (recipe, changes to it, training settings, task scored).
RETRAINED: dict[str, dict[str, tuple[str, dict[str, Any], dict[str, Any], str]]] = {
    "zss": {"retrained for names": ("pgma-rn50", {}, {"tasks": {"zss": 1}}, "zss")},
    "table7": {
        "as published": ("pgma-rn50", {}, {}, "fss"),
        "no channel drop": ("pgma-rn50", {}, {"tasks": {"fss": 1}}, "fss"),
        "no hierarchy": ("pgma-rn50", {"layers": ["stage3.6", "stage4.3"]}, {}, "fss"),
        "no dice": ("pgma-rn50", {}, {"dice": 0, "cross_entropy": 1}, "fss"),
        "no cross-entropy": ("pgma-rn50", {}, {"dice": 1, "cross_entropy": 0}, "fss"),
        "no high order": ("pgma-rn50-lite", {}, {}, "fss"),
    },
}


def table4() -> None:
    print("| Model | Learnable (M) | Multiply-adds (G) | Episodes a second |\n|---|---|---|---|")
    for name in ("pgma-rn50", "pgma-rn50-lite"):
        model, stream = get_model(name, None, "auto"), photos()

        def episode(model: pgma.Model = model, stream: Any = stream) -> object:
            return model.prompt(pgma.Target("dog", [example(next(stream))]))(next(stream)).labels

        taken = seconds(episode, 4)
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            episode()
        size = sum(each.numel() for each in model.parameters()) / 1e6
        print(
            f"| `{name}` | {size:.2f} | {counter.get_total_flops() / 2e9:.1f} | {1 / taken:.1f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=[*SCORED, *RETRAINED, "table4"])
    parser.add_argument("voc", type=Path, nargs="?")
    parser.add_argument("--runs", default="runs/fold{fold}", help="each fold's trained model")
    parser.add_argument("--folds", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--split", default="val")
    parser.add_argument("--masks")
    parser.add_argument("--episodes", type=int)
    parser.add_argument("--steps", type=int, help="for retraining; by default the paper's schedule")
    parser.add_argument("--cache", type=Path, help="keep features here, and do not augment")
    given = parser.parse_args()
    if given.experiment == "table4":
        return table4()
    if given.voc is None:
        parser.error("this experiment needs the VOC2012 folder")

    cache = pgma.FeatureCache(given.cache)
    every: LabelledSet = pascal5i(given.voc, given.split, masks=given.masks)
    scored = every.only(name for name in every.classes if every.folds[name] in given.folds)

    def show(title: str, models: dict[int, pgma.Model], **options: Any) -> None:
        report = pgma.evaluate(models, scored, episodes=given.episodes, cache=cache, **options)
        print(f"| {title} | {report.miou:.1f} | {report.fb_iou:.1f} |", flush=True)

    print("| | mIoU | FB-IoU |\n|---|---|---|")
    runs = {fold: given.runs.replace("{fold}", str(fold)) for fold in given.folds}
    if given.experiment in SCORED:
        models = {fold: pgma.load(run) for fold, run in runs.items()}
        for title, options in SCORED[given.experiment].items():
            show(title, models, **options)
    for title, (recipe, changes, settings, task) in RETRAINED.get(given.experiment, {}).items():
        settings = settings | {"steps": given.steps, "augment": not given.cache}
        models = {fold: pgma.build(recipe, **changes) for fold in runs}
        for fold, run in runs.items():
            training, out = (
                pascal5i(given.voc, "train", fold=fold),
                f"{run}-{title.replace(' ', '-')}",
            )
            pgma.train(
                models[fold], training, out, cache=cache if given.cache else None, **settings
            )
        show(title, models, task=task)


if __name__ == "__main__":
    main()
