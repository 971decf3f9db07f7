"""Retrain a shipped model: python training/train_shipped.py base DATA --work DIR

DATA holds VOC2012/, coco/ and fields/. Beside the model, it trains one that leaves out each fold,
on the same episodes. The same command again resumes.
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
from pgma.files import atomic_path

# A round draws this many views for each episode of a batch, and then takes some steps.
VIEWS_A_BATCH, ROUNDS_KEPT = 6, 3
WARM_UP, DECAY = 0.04, 0.7
CALIBRATION_ROUNDS, SAVE_EVERY = 12, 60


def train(
    groups: Groups, students: Sequence[Student], file: Path, given: argparse.Namespace
) -> None:
    model, first, replay = students[0].model, 0, None
    if file.exists():
        first, states = torch.load(file, model.device)
        for student, (weights, moments, student.steps) in zip(students, states, strict=True):
            student.model.load_state_dict(weights)
            student.optimizer.load_state_dict(moments)

    def save(rounds: int) -> float:
        states = [(x.model.state_dict(), x.optimizer.state_dict(), x.steps) for x in students]
        with atomic_path(file) as scratch:
            torch.save((rounds, states), scratch)
        return time.monotonic()

    began = saved = time.monotonic()
    for index in range(first, given.rounds):
        views, episodes = groups.draw(VIEWS_A_BATCH * given.batch, seed=index)
        assembled = [rows for _, rows in assemble(model, groups.library, views, episodes)]
        replay = replay or Replay(assembled, ROUNDS_KEPT * len(episodes))
        for student in students:
            student.wait()
        while assembled:
            replay.add(assembled.pop())
        if time.monotonic() > saved + SAVE_EVERY:
            saved = save(index)
        # The first round is mostly set-up.
        began = time.monotonic() if index == first else began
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


def inherit(model: pgma.Model, file: Path) -> None:
    """Take each weight that fits. Layers' names differ between backbones, so they go in order."""
    other = pgma.load(file, model.device)
    pairs = zip(model.decoder.parameters(), other.decoder.parameters(), strict=True)
    for own, earlier in pairs:
        if own.shape == earlier.shape:
            own.data.copy_(earlier)
        else:
            own.data.zero_()


def record(
    student: Student, groups: Groups, sources: Mapping[str, LabelledSet]
) -> dict[str, object]:
    """The model's entry in `trained_on`."""
    concepts = [x for x, ok in zip(groups.concepts, student.allowed.tolist(), strict=False) if ok]
    used = [sources[key] for key in dict.fromkeys(key for key, _ in concepts)]
    return {
        "data": [each.name for each in used],
        "images": len({sample.image for each in used for sample in each.samples}),
        "classes": sorted({name for key, name in concepts if sources[key].text(name)}),
        "settings": {"steps": student.steps},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["base", "fast", "large"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="for 6 GB of images, and models")
    parser.add_argument(
        "--folds", type=int, nargs="+", default=[0, 1, 2, 3], help="to calibrate on"
    )
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="end sooner if need be")
    parser.add_argument("--steps", type=int, default=40, help="a round")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--start", help="a model in --work, whose weights to begin with")
    parser.add_argument("--rate", type=float, default=4e-3)
    parser.add_argument("--no-graphs", action="store_true", help="do without CUDA graphs")
    given = parser.parse_args()

    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    model = pgma.build(given.model)
    sources = read_sources(given.data, given.work)
    groups = Groups(sources, weights_of(sources), Library(sources, given.work, model.device), model)
    graphs, students = model.device.type == "cuda" and not given.no_graphs, {}
    for fold in [None, *given.folds]:
        barred = set() if fold is None else left_out(sources, fold)
        allowed = [each not in barred for each in groups.concepts]
        own, suffix = copy.deepcopy(model), "" if fold is None else f"-fold{fold}"
        if given.start:
            inherit(own, given.work / f"{given.start}{suffix}.safetensors")
        students[given.model + suffix] = Student(own, allowed, given.batch, graphs)
    train(groups, list(students.values()), given.work / f"{'+'.join(students)}.pt", given)
    folds = list(students.values())[1:]
    outcomes = try_out(groups, folds, CALIBRATION_ROUNDS, VIEWS_A_BATCH * given.batch)
    print(chosen := choose(outcomes, groups))
    for tag, student in students.items():
        calibrate(student.model, chosen)
        student.model.trained_on = [record(student, groups, sources)]
        student.model.save(file := given.work / f"{tag}.safetensors")
        print(f"{file}: {student.steps} steps")


if __name__ == "__main__":
    main()
