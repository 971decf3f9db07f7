"""Score a model far from everyday photos, from one, three and ten examples.

There is no name, and the target is promised. Of the images in which a class covers over 0.5%, the
first ten by file name are its examples, and the next twelve its queries. One shot is the mean of
three runs, one with each of the first three examples. A set's score is the mean IoU of its classes.

Run it again with the same --out to resume.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from marking import scribbled
from scipy.stats import spearmanr

import pgma
from pgma.data import LabelledSet
from pgma.data.labelled import Sample
from pgma.files import atomic_path

EXAMPLES, QUERIES, MIN_AREA = 10, 12, 0.005
# The places among a class's examples that each run takes.
RUNS = {1: [[0], [1], [2]], 3: [[0, 1, 2]], 10: [list(range(EXAMPLES))]}
STREETS = {0: "sky", 1: "building", 3: "road", 4: "pavement", 5: "tree", 8: "car"}


def read_set(folder: Path) -> LabelledSet:
    if folder.name != "streets":
        return pgma.data.read_labelled(folder, min_area=MIN_AREA)
    data = pgma.data.read_labelled(folder, names=STREETS, void=11, min_area=MIN_AREA)
    return data.only(STREETS.values())


def score(segmenter: pgma.Segmenter, queries: Sequence[Sample], name: str) -> tuple[float, float]:
    """The IoU in percent, summed over the queries; and how well certainty ranks their own IoUs."""
    rows = []
    for query, result in zip(queries, segmenter.map(x.image for x in queries), strict=True):
        truth = query.mask_on(result.picture, name)
        found = result.mask() & (truth != 255)
        rows.append([np.sum(found & (truth == 1)), np.sum(found | (truth == 1)), result.certainty])
    both, either, certainty = np.array(rows).T
    ranking = np.nan_to_num(spearmanr(certainty, both / either).statistic)
    return 100 * both.sum() / either.sum(), float(ranking)


def score_class(
    model: pgma.Model,
    samples: Sequence[Sample],
    name: str,
    shots: int,
    strokes: bool,
    **options: Any,
) -> dict[str, float]:
    """The mean over a class's runs of its `score`, and of the core-seconds that prompting took."""
    scores, seconds = [], []
    for places in RUNS[shots]:
        examples = [pgma.Example.of_sample(samples[place], name) for place in places]
        examples = list(map(scribbled, examples)) if strokes else examples
        began = time.process_time()
        segmenter = model.prompt(pgma.Target(examples=examples), **options)
        seconds.append(time.process_time() - began)
        scores.append(score(segmenter, samples[EXAMPLES : EXAMPLES + QUERIES], name))
    iou, ranking = map(mean, zip(*scores, strict=True))
    return {"iou": iou, "ranking": ranking, "seconds": mean(seconds)}


def print_table(sets: dict[str, Any], shots: Sequence[int]) -> None:
    rows = {
        name: [mean(each["iou"] for each in scores[str(k)].values()) for k in shots]
        for name, scores in sets.items()
    }
    rows["Mean"] = [mean(column) for column in zip(*rows.values(), strict=True)]
    print("| Set |", " | ".join(f"{k}-shot" for k in shots), "|")
    print("|---" * (len(shots) + 1) + "|")
    for name, row in rows.items():
        print(f"| {name} |", " | ".join(f"{each:.1f}" for each in row), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", type=Path, help="folders with images/ and masks/")
    parser.add_argument("--out", type=Path, required=True, help="a JSON file of each class's score")
    parser.add_argument("--model", default="base")
    parser.add_argument("--shots", nargs="+", type=int, choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--fit", action=argparse.BooleanOptionalAction)
    parser.add_argument("--may-be-absent", action="store_true", help="do not promise the target")
    parser.add_argument("--strokes", action="store_true", help="in place of the examples' masks")
    parser.add_argument("--task")
    parser.add_argument("--cache", type=Path, help="a folder that keeps features between runs")
    args = parser.parse_args()

    options = {"assume_present": not args.may_be_absent, "strokes": args.strokes, "task": args.task}
    options |= {} if args.fit is None else {"fit": args.fit}
    settings = {"model": args.model, **options}
    report = {"settings": settings, "sets": {}}
    if args.out.exists():
        report = json.loads(args.out.read_text())
    if report["settings"] != settings:
        parser.error(f"{args.out} was scored with {report['settings']}: choose another --out.")

    model = pgma.load(args.model)
    for folder in args.sets:
        cache = pgma.FeatureCache(args.cache)
        held = {n: x for n, x in read_set(folder).by_class.items() if len(x) > EXAMPLES}
        if not held:
            print(f"{folder.name} is left out: no class is in over {EXAMPLES} images.")
        for name, samples in held.items():
            samples = sorted(samples, key=lambda sample: sample.image.name)
            for shots in args.shots:
                scores = report["sets"].setdefault(folder.name, {}).setdefault(str(shots), {})
                if name not in scores:
                    scores[name] = score_class(model, samples, name, shots, cache=cache, **options)
                    with atomic_path(args.out) as scratch:
                        scratch.write_text(json.dumps(report, indent=1))
    asked = [folder.name for folder in args.sets if folder.name in report["sets"]]
    print_table(sets := {name: report["sets"][name] for name in asked}, args.shots)
    for k in args.shots:
        ranking = mean(x["ranking"] for scores in sets.values() for x in scores[str(k)].values())
        print(f"Spearman of certainty with IoU, {k}-shot, mean over classes: {ranking:.2f}")


if __name__ == "__main__":
    main()
