"""Retrain a shipped model: python training/train_shipped.py base DATA --work DIR

DATA holds VOC2012/, coco/ and fields/. `--folds all 0 1 2 3` also trains a model that leaves out
each fold, on the same episodes, and calibrates the whole one on what those never saw. They are not
calibrated themselves, since that is what they are scored on. The same command resumes.
"""

import argparse
import copy
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from calibration import calibrate, choose, try_out
from groups import Groups
from library import Library
from replay import Replay, assemble
from sources import left_out, read_sources, weights_of
from student import Student

import pgma
from pgma.data import LabelledSet
from pgma.decoders import ChannelMixer
from pgma.files import atomic_path

# A round draws this many views for each episode of a batch, and then takes some steps.
VIEWS_A_BATCH, EPISODES_KEPT = 6, 3000
WARM_UP, DECAY = 0.04, 0.7
SAVE_EVERY = 60
WHOLE = "all"


def steps_behind(model: pgma.Model) -> int:
    return sum(run["settings"].get("steps") or 0 for run in model.trained_on)


def train(
    groups: Groups, students: Sequence[Student], file: Path, given: argparse.Namespace
) -> None:
    model, first, spent, replay = students[0].model, 0, 0.0, None
    if file.exists():
        first, spent, states = torch.load(file, model.device)
        for student, (weights, moments, student.steps) in zip(students, states, strict=True):
            student.model.load_state_dict(weights)
            student.optimizer.load_state_dict(moments)

    def save(rounds: int) -> float:
        states = [(x.model.state_dict(), x.optimizer.state_dict(), x.steps) for x in students]
        with atomic_path(file) as scratch:
            torch.save((rounds, time.monotonic() - began, states), scratch)
        return time.monotonic()

    # A run that goes on from another draws other episodes.
    saved, seed = time.monotonic(), steps_behind(model)
    began = saved - spent
    for index in range(first, given.rounds):
        views, episodes = groups.draw(VIEWS_A_BATCH * given.batch, seed + index)
        assembled = [rows for _, rows in assemble(model, groups.library, views, episodes)]
        replay = replay or Replay(assembled, max(EPISODES_KEPT, len(episodes)))
        for student in students:
            student.wait()
        while assembled:
            replay.add(assembled.pop())
        if time.monotonic() > saved + SAVE_EVERY:
            saved = save(index)
        # The first round is mostly set-up.
        began = time.monotonic() - spent if index == first else began
        done = max(index / given.rounds, (time.monotonic() - began) / 60 / given.minutes)
        if done >= 1:
            break
        if index % 5 == 0:
            losses = ", ".join(f"{each:.3f}" for each in students[0].loss.tolist())
            print(f"Round {index}, {done:.0%} done: losses {losses}", flush=True)
        rate = given.rate * min(0.1 + done / WARM_UP, (1 - done) / DECAY, 1)
        for student in students:
            student.learn(replay, given.steps, rate)
    for student in students:
        student.wait()
    save(given.rounds)


def inherit(model: pgma.Model, earlier: pgma.Model) -> None:
    """Take another model's weights, of the same widths. A pair that it lacks starts at zero."""
    for mixer in model.modules():
        for weight in mixer.channel_weights.values() if isinstance(mixer, ChannelMixer) else ():
            weight.data.zero_()
    model.load_state_dict(earlier.state_dict(), strict=False)
    model.trained_on = earlier.trained_on


def record(
    student: Student, groups: Groups, sources: Mapping[str, LabelledSet]
) -> dict[str, object]:
    """The model's one entry in `trained_on`, which takes in those of the model it began from."""
    concepts = [x for x, ok in zip(groups.concepts, student.allowed.tolist(), strict=False) if ok]
    used = [sources[key] for key in dict.fromkeys(key for key, _ in concepts)]
    earlier = student.model.trained_on
    named = {name for key, name in concepts if sources[key].text(name)}
    data = [*(name for run in earlier for name in run["data"]), *(each.name for each in used)]
    return {
        "data": list(dict.fromkeys(data)),
        "images": len({sample.image for each in used for sample in each.samples}),
        "classes": sorted(named.union(*(run["classes"] for run in earlier))),
        "settings": {"steps": steps_behind(student.model) + student.steps},
    }


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["base", "fast"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="for 4 GB of images, and models")
    parser.add_argument("--start", help="a model's file to go on from")
    parser.add_argument("--without", nargs="+", default=[], help="sets of fields/ to leave out")
    parser.add_argument(
        "--folds", nargs="+", choices=[WHOLE, *"0123"], default=[WHOLE], help="a model without each"
    )
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="end sooner if need be")
    parser.add_argument("--steps", type=int, default=40, help="a round")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--rate", type=float, default=4e-3)
    parser.add_argument("--calibration", type=int, default=8, help="its rounds, or 0 for none")
    parser.add_argument("--no-graphs", action="store_true", help="do without CUDA graphs")
    return parser.parse_args()


def main() -> None:
    given = arguments()
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    model = pgma.build(given.model)
    sources = read_sources(given.data, given.work)
    omitted = {f"fields/{name}" for name in given.without}
    barred = {x: set() if x == WHOLE else left_out(sources, int(x)) for x in given.folds}
    unused = set.intersection(*barred.values())
    shares = weights_of(sources)
    shares = {x: share for x, share in shares.items() if x[0] not in omitted and x not in unused}
    groups = Groups(sources, shares, Library(sources, given.work, model.device), model)
    graphs, students = model.device.type == "cuda" and not given.no_graphs, {}
    for fold, unseen in barred.items():
        own, suffix = copy.deepcopy(model), "" if fold == WHOLE else f"-fold{fold}"
        if given.start:
            # A fold's model must never have seen its classes, so it needs a start of its own.
            start = Path(given.start)
            inherit(own, pgma.load(start.with_stem(start.stem + suffix)))
        allowed = [each not in unseen for each in groups.concepts]
        students[given.model + suffix] = Student(own, allowed, given.batch, graphs)
    train(groups, list(students.values()), given.work / f"{'+'.join(students)}.pt", given)

    if given.calibration and (whole := students.get(given.model)):
        judges = [each for each in students.values() if each is not whole] or [whole]
        outcomes = try_out(groups, judges, given.calibration, VIEWS_A_BATCH * given.batch)
        print(chosen := choose(outcomes, groups))
        calibrate(whole.model, chosen)
    for tag, student in students.items():
        student.model.trained_on = [record(student, groups, sources)]
        student.model.save(file := given.work / f"{tag}.safetensors")
        print(f"{file}: {student.steps} steps")


if __name__ == "__main__":
    main()
