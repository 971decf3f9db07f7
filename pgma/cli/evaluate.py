"""`pgma eval`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pgma.cli import inputs
from pgma.cli import options as o
from pgma.errors import PgmaError


def evaluate(
    data: Annotated[Path, Argument(help="A benchmark's folder, or your own labels.")],
    model: Annotated[
        str, Option(help="As for segment. {fold} in a path picks each fold's model.")
    ] = "base",
    task: o.TaskName = None,
    shots: Annotated[
        int | None, Option(help="Examples in each episode: 1, or 3 with --objects.")
    ] = None,
    ways: Annotated[int, Option(help="Targets in each episode.")] = 1,
    no_text: o.NoText = False,
    text: Annotated[str | None, Option(help="Give every target these words for its name.")] = None,
    episodes: Annotated[
        int | None,
        Option(help="How many a fold, or with --objects a class. By default each pair once."),
    ] = None,
    seed: int = 0,
    may_be_absent: Annotated[
        bool, Option("--may-be-absent", help="Do not promise the model that the target is there.")
    ] = False,
    absent: Annotated[
        bool, Option("--absent", help="Count false alarms on queries without the target.")
    ] = False,
    grow_masks: Annotated[
        int, Option(help="Dilate example masks by this many pixels; erode if negative.")
    ] = 0,
    noise: Annotated[float, Option(help="Add Gaussian noise of this many grey levels.")] = 0.0,
    negatives: Annotated[int, Option(help="Add this many examples that lack the target.")] = 0,
    zoom: o.Zoom = None,
    fit: o.Fit = None,
    objects: Annotated[
        bool, Option("--objects", help="Score each object: F1, COCO's mask AP and the count.")
    ] = False,
    splitter: o.SplitterName = None,
    ignore_area: Annotated[
        int, Option(help="With --objects, ignore those of at most this many pixels.")
    ] = 0,
    benchmark: o.Benchmark = None,
    fold: Annotated[int | None, Option(help="Score this fold alone.")] = None,
    split: o.Split = "val",
    masks: o.MaskFolder = None,
    coco: Annotated[Path | None, Option(help="COCO's folder, for coco-to-pascal.")] = None,
    classes: o.Classes = None,
    label: o.Labels = None,
    void: o.Void = None,
    min_area: o.MinArea = 0.0,
    bands: o.Bands = None,
    instances: o.Instances = None,
    json: Annotated[Path | None, Option(help="Write the report here too.")] = None,
    best_examples: Annotated[
        bool, Option("--best-examples", help="List the images that make the best examples.")
    ] = False,
    cache: o.Cache = None,
    device: o.Device = None,
    precision: o.Precision = "auto",
    plugin: o.Plugins = None,
) -> None:
    """Score a model on a benchmark or on your own labels."""
    import pgma

    o.load_plugins(plugin)
    if json and json.exists() and '"protocol"' not in json.read_text(errors="replace"):
        raise PgmaError(f"{json} exists and is not a report: choose another file for --json.")
    labelled = inputs.read_data(
        data, classes, label, void, min_area,
        benchmark=benchmark, split=split, fold=fold, masks=masks, coco=coco,
        bands=bands, instances=instances,
    )  # fmt: skip
    options: dict[str, Any] = {
        "task": task or "fss",
        "text": False if no_text else text or True,
        "zoom": zoom,
        "fit": "auto" if fit is None else fit,
        "cache": inputs.feature_cache(cache),
        **({} if shots is None else {"shots": shots}),
        **({"assume_present": False} if may_be_absent else {}),
    }
    if objects or splitter or ignore_area:
        from pgma.engine.object_evaluation import evaluate_objects

        if ways != 1 or any([seed, absent, grow_masks, noise, negatives, best_examples]):
            raise PgmaError(
                "--objects draws no episodes: drop --ways, --seed, --absent, --grow-masks, "
                "--noise, --negatives and --best-examples."
            )
        options |= {"queries": episodes, "objects": splitter or True, "ignore_area": ignore_area}
        loaded = pgma.load(model.replace("{fold}", str(fold)), device, precision)
        return _show(evaluate_objects(loaded, labelled, **options), json)
    folds = sorted({labelled.folds[name] for name in labelled.classes if name in labelled.folds})
    report = pgma.evaluate(
        {each: pgma.load(model.replace("{fold}", str(each)), device, precision) for each in folds}
        if "{fold}" in model
        else pgma.load(model, device, precision),
        labelled,
        ways=ways,
        episodes=episodes,
        seed=seed,
        absent=absent,
        grow_masks=grow_masks,
        noise=noise,
        negatives=negatives,
        **options,
    )
    lines = []
    for name, scores in report.examples.items() if best_examples else ():
        best = ", ".join(
            f"{Path(image).name} ({iou:.0f})" for image, iou in list(scores.items())[:3]
        )
        lines.append(f"Best examples of {name}: {best}")
    return _show(report, json, *lines)


def _show(report: Any, json: Path | None, *more: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(report, *more, sep="\n")
        if json:
            report.save(json)
