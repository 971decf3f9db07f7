"""Whatever runs, edits, deletions and kills come in whatever order, a folder agrees with itself."""

import contextlib
import functools
import itertools
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import folders
import tiny
from folders import PLACES, assert_agrees, block, contents, correct, formats_of, read, same
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

import pgma
from pgma.data.results import read_results

NAMES = ("a", "b", "sub/c")
# Other examples for the same names, and the same targets in another order.
PROMPTS = [(("red", "blue"), (1, 2)), (("red", "blue"), (2, 1)), (("blue", "red"), (2, 1))]
RUNS = {
    "which": st.sampled_from(PROMPTS),
    "batch": st.sets(st.sampled_from(NAMES), min_size=1),
    "formats": st.sets(st.sampled_from(["coco", "yolo", "labelme", "voc", "label-studio"])),
}


@functools.cache
def segmenter(which):
    return folders.prompt(tiny.colour_finder(), *which)


@functools.cache
def guess(which, seed):
    result = segmenter(which)(tiny.scene(seed, (tiny.RED, tiny.BLUE), folders.SIZE)[0])
    return {name: result.mask(name) for name in result.names if result.mask(name).any()}


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.out, self.photos = self.root / "out", self.root / "photos"
        self.fresh, self.seeds = itertools.count(1), {}
        # The user's corrections, and the files of theirs that have been there when a run began.
        self.truth, self.unsaved, self.saved = {}, set(), set()
        self.killed = False
        for name in NAMES:
            self.new_photo(name)

    def teardown(self):
        try:
            self.run(PROMPTS[0], {"a"}, set())
        finally:
            shutil.rmtree(self.root)

    def path(self, name):
        return self.photos / f"{name}.png"

    def new_photo(self, name):
        self.seeds[name] = next(self.fresh)
        folders.photo(self.path(name), self.seeds[name])

    def label(self, which, batch, formats):
        """Label some of the photos, under the names that they have in their folder."""
        self.saved |= {path.read_bytes() for path in self.unsaved if path.exists()}
        self.unsaved = set()
        places = {self.path(x): Path(f"{x}.png") for x in batch if self.path(x).exists()}
        with mock.patch("pgma.labelling.job.find_photos", return_value=places):
            return pgma.label_folder(
                segmenter(which), self.photos, self.out, formats=["png", "overlay", *formats]
            )

    @initialize(**RUNS)
    def first_run(self, which, batch, formats):
        self.run(which, batch, formats)

    @rule(**RUNS)
    def run(self, which, batch, formats):
        before = set(formats_of(self.out)) if not self.killed else set()
        assert self.label(which, batch, formats).failures == []
        self.killed = False
        names = assert_agrees(self.out)
        assert set(formats_of(self.out)) >= before | (formats & PLACES.keys()) or not names
        assert names >= self.truth.keys()
        for name, masks in self.truth.items():
            assert same(read(self.out, "png", name), masks)
        for name in batch - self.truth.keys():
            if self.path(name).exists():
                assert same(read(self.out, "png", name), guess(which, self.seeds[name]))
        assert self.saved <= set(contents(self.out).values())
        self.reads_back()

    @rule(survives=st.integers(0, 30), **RUNS)
    def killed_run(self, survives, which, batch, formats):
        moves, move = iter(range(survives)), Path.replace

        def dying(path, target):
            if next(moves, None) is None:
                self.killed = True
                raise KeyboardInterrupt
            return move(path, target)

        with mock.patch.object(Path, "replace", dying), contextlib.suppress(KeyboardInterrupt):
            self.label(which, batch, formats)

    def labelled(self):
        return [name for name in NAMES if (self.out / f"{name}.png").exists()]

    @precondition(lambda self: not self.killed and self.labelled())
    @rule(data=st.data(), label=st.sampled_from(["red", "blue"]))
    def correct(self, data, label):
        name = data.draw(st.sampled_from(self.labelled()))
        format = data.draw(st.sampled_from(formats_of(self.out)))
        x = next(self.fresh)
        self.edits(self.out / PLACES[format].format(name))
        correct(self.out, format, name, label, x % 40, x // 40)
        self.truth[name] = {label: block(x % 40, x // 40)}
        self.reads_back()

    def edits(self, path):
        self.saved.discard(path.read_bytes())
        self.unsaved.add(path)

    def reads_back(self):
        there = {x: masks for x, masks in self.truth.items() if self.path(x).exists()}
        samples = {each.image: each for each in read_results(self.out).samples}
        if self.truth:
            assert samples.keys() == {self.path(name).resolve() for name in there}
        for name, masks in there.items():
            sample = samples[self.path(name).resolve()]
            assert same({x: sample.mask(x) == 1 for x in sample.classes}, masks)

    @rule(name=st.sampled_from(NAMES))
    def photo_goes_or_returns(self, name):
        if self.path(name).exists():
            self.path(name).unlink()
        else:
            folders.photo(self.path(name), self.seeds[name])

    @rule(name=st.sampled_from(NAMES), which=RUNS["which"], batch=RUNS["batch"])
    def photo_is_replaced(self, name, which, batch):
        self.new_photo(name)
        self.truth.pop(name, None)
        self.run(which, batch, set())

    @precondition(lambda self: not self.killed)
    @rule(name=st.sampled_from(NAMES), which=RUNS["which"], batch=RUNS["batch"])
    def guess_is_deleted(self, name, which, batch):
        if name not in self.truth:
            (self.out / f"{name}.png").unlink(missing_ok=True)
        self.run(which, batch, set())

    @rule()
    def spreadsheet_saves_scores(self):
        if (path := self.out / "scores.csv").exists():
            self.edits(path)
            path.write_bytes(path.read_bytes() + b"\r\n" * next(self.fresh))


TestHistory = History.TestCase
TestHistory.settings = settings(
    max_examples=10,
    stateful_step_count=12,
    derandomize=True,
    phases=[Phase.generate],
    report_multiple_bugs=False,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
