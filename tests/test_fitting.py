import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from PIL import Image, ImageDraw

import pgma
from pgma import Example, PgmaError, Segmenter, Target
from pgma.fitting import Head, vote
from pgma.fitting.filters import WIDTH, filter_bank
from pgma.predict import fit_choice
from pgma.registry import HEADS

BRIEF = {"type": "pixelwise", "steps": 4}
ENOUGH = {"type": "pixelwise", "steps": 40}
QUERY = tiny.scene(9)[0]


def reds(count=3):
    return Target("red", [tiny.example(seed) for seed in range(count)])


def wires(seed):
    """Red lines that are thinner than the decoder's cells, and their mask."""
    rng, mask = np.random.default_rng(seed), Image.new("L", (160, 160))
    for _ in range(6):
        ImageDraw.Draw(mask).line(rng.integers(0, 160, 4).tolist(), 1, width=2)
    pixels, mask = rng.normal(128, 6, (160, 160, 3)).astype(np.uint8), np.array(mask) > 0
    pixels[mask] = tiny.RED
    return pixels, mask


def dots(seed=0):
    mask = np.kron(np.ones((6, 6)), np.pad(np.ones((7, 7)), 9)) > 0
    pixels = np.random.default_rng(seed).normal(128, 6, (*mask.shape, 3)).astype(np.uint8)
    pixels[mask] = tiny.RED
    return pixels, mask


@pytest.fixture
def suited(monkeypatch):
    """Lets "auto" fit the tiny models too."""
    monkeypatch.setattr(fit_choice, "_suits", lambda model: True)


@pytest.fixture
def eager(monkeypatch):
    """Makes the default head one that keeps its views, and says yes to every pixel."""

    class Eager(Head):
        def fit(self, views, generator, *, warm, effort, track):
            self.views = list(views)

        def forward(self, features, images):
            return torch.full((len(images), self.targets, *images.shape[-2:]), 50.0)

    monkeypatch.setitem(HEADS.module_dict, "pixelwise", Eager)


def test_a_head_draws_what_is_too_thin_for_the_decoder():
    model = tiny.colour_finder()
    target, (query, truth) = Target(examples=[Example(*wires(seed)) for seed in (0, 1)]), wires(5)
    plain, fitted = (
        tiny.iou(model.prompt(target, fit=fit, zoom=1, assume_present=True)(query).mask(), truth)
        for fit in (False, ENOUGH)
    )
    assert fitted > plain + 0.2


@pytest.mark.parametrize("zoom", [1, 2])
def test_one_head_tells_apart_targets_whose_examples_differ(finder, zoom):
    greens = [tiny.example(seed, (tiny.GREEN,)) for seed in (3, 4)]
    segmenter = finder.prompt(reds(2), Target("green", greens), fit=ENOUGH, zoom=zoom)
    assert segmenter.fitted.head.targets == 2
    query, labels = tiny.scene(9, (tiny.RED, tiny.GREEN))
    sure = [torch.full((8, 8), 0.01)] * 2
    # With the decoder undecided everywhere, the masks are the head's own.
    own = segmenter.fitted.refine(segmenter._encoder, pgma.data.Picture(query), sure)
    result = pgma.Result(pgma.data.Picture(query), segmenter.names, own, [1, 1])
    assert min(tiny.iou(result.mask(index), labels == index + 1) for index in (0, 1)) > 0.85


def test_a_fit_repeats_in_any_mode_and_leaves_the_global_generator_alone(finder):
    state = torch.get_rng_state()
    first = finder.prompt(reds(), fit=BRIEF)
    assert torch.equal(state, torch.get_rng_state())
    for mode in (torch.no_grad(), torch.inference_mode(), torch.autocast("cpu")):
        torch.rand(1)
        with mode:
            again = finder.prompt(reds(), fit=BRIEF)
        assert tiny.same_weights(first.fitted.head, again.fitted.head)
    assert again.fingerprint() == first.fingerprint() != finder.prompt(reds()).fingerprint()


@pytest.mark.parametrize(("name", "precision"), [("base", "bf16"), ("protoformer-rn50", "fp32")])
def test_any_recipe_can_be_fitted_but_only_on_request(name, precision, tmp_path):
    model = tiny.brief(name, precision)
    assert model.prompt(reds()).fitted is None
    cache = pgma.FeatureCache(tmp_path)
    fitted, plain = (
        model.prompt(reds(), fit=fit, assume_present=True, cache=cache)(QUERY).probability(0)
        for fit in (BRIEF, False)
    )
    assert np.isfinite(fitted).all()
    assert not np.allclose(fitted, plain)


def test_auto_fits_one_example_only_if_it_shows_many_things(finder, suited, eager):
    assert finder.prompt(reds(1)).fitted is None
    assert finder.prompt(reds(3), fit=False).fitted is None
    zooming = tiny.colour_finder(max_zoom=4)
    assert zooming.prompt(Target(examples=[Example(*dots())])).fitted.plan.zoom == 2
    assert zooming.prompt(Target(examples=[Example(*dots())]), zoom=1).fitted.plan.zoom == 1
    lone = Target("lone", [tiny.example(7, (tiny.BLUE,))])
    assert finder.prompt(lone, Target("dot", [Example(*dots())])).fitted.plan.places == [1]


def test_the_decoder_reads_a_heads_tiles_and_the_prompt_still_exports(suited, tmp_path):
    from pgma.export import export_prompt

    model, pixels = tiny.colour_finder(max_zoom=4), dots(1)[0]
    target, lone = Target("dot", [Example(*dots())]), Target("lone", [tiny.example()])
    assert [x.zoom for x in model.prompt(lone, target, fit=True).encodings] == [1, 2]
    assert model.prompt(target, fit=False).encodings[0].zoom == 1
    segmenter = model.prompt(target)
    assert tiny.iou(segmenter(pixels).mask(), dots()[1]) > 0.8
    with pytest.warns(UserWarning, match="leaves out the head"):
        export_prompt(segmenter, tmp_path / "dot.npz")


def test_auto_keeps_a_head_only_if_it_helps_on_examples_left_out(suited, monkeypatch):
    class Judged(Head):
        """Finds red exactly, or all that is not red."""

        sign = 1

        def fit(self, views, generator, *, warm, effort, track):
            counts.append(len(list(views)))

        def forward(self, features, images):
            return self.sign * 100 * (images[:, :1] - images[:, 1:2] - 0.37)

    monkeypatch.setitem(HEADS.module_dict, "pixelwise", Judged)
    counts = []
    finder = tiny.colour_finder(decoder={"type": "mean", "threshold": 0.3})
    fitted = finder.prompt(reds(3))
    assert fitted.fitted.plan.strengths == [0.6]
    assert counts == [2, 2, 2, 3]
    finder.prompt(reds(4), warm_start=fitted)
    assert counts[4:] == [4]
    Judged.sign = -1
    assert finder.prompt(reds(3)).fitted is None


def test_only_masks_are_fitted_on(finder, suited, eager):
    boxed = [Example(tiny.scene(seed)[0], box=(20, 20, 100, 70)) for seed in range(3)]
    negative = Example(tiny.scene(5, ())[0], np.zeros((90, 120), bool))
    fitted = finder.prompt(Target(examples=[*boxed, tiny.example(), negative]), fit=True).fitted
    assert fitted.plan.shots == [1]
    assert [bool(view.masks.any()) for view in fitted.head.views] == [True, False]
    assert finder.prompt(Target(examples=boxed)).fitted is None
    assert finder.prompt(reds(), task="bbox").fitted is None
    with pytest.raises(PgmaError, match="no mask to fit on"):
        finder.prompt(Target(examples=boxed), fit=True)
    with pytest.raises(PgmaError, match="pixelwise"):
        finder.prompt(reds(), fit="pixelwize")


def test_a_head_raises_no_alarm_of_its_own(finder, eager):
    segmenter = finder.prompt(reds(), fit=True)
    assert segmenter(QUERY).mask().all()
    assert not segmenter(tiny.scene(9, (tiny.BLUE,))[0]).mask().any()


def test_a_veto_trims_only_what_the_decoder_doubts():
    decoded, no = torch.tensor([[1.0, 2.0, 3.0]]), torch.full((1, 3), -100.0)
    assert (vote(decoded, no, 1, 1) > 0).tolist() == [[False, True, True]]
    assert (vote(decoded, no, 10, 1) > 0).tolist() == [[False, False, True]]
    assert (vote(-decoded, -no, 1, 1) > 0).all()


def test_filters_turn_with_the_image():
    image = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    maps = filter_bank(image)
    assert maps.shape == (1, WIDTH, 64, 64)
    assert torch.allclose(filter_bank(image.rot90(1, (2, 3))), maps.rot90(1, (2, 3)), atol=1e-4)


def test_a_warm_start_goes_on_from_the_earlier_head(finder):
    earlier = finder.prompt(reds(2), fit=BRIEF)
    before = earlier(QUERY).probability(0)
    warm, cold = (finder.prompt(reds(3), fit=BRIEF, warm_start=x) for x in (earlier, None))
    assert torch.equal(warm.fitted.head.feature_moments, earlier.fitted.head.feature_moments)
    assert not tiny.same_weights(warm.fitted.head, earlier.fitted.head)
    assert warm.fingerprint() != cold.fingerprint()
    assert np.array_equal(earlier(QUERY).probability(0), before)
    other = Target("other", reds(3).examples)
    unrelated = finder.prompt(other, fit=BRIEF, warm_start=earlier)
    assert tiny.same_weights(unrelated.fitted.head, cold.fitted.head)


def test_a_saved_prompt_keeps_its_head(finder, tmp_path):
    segmenter = finder.prompt(reds(), fit=BRIEF, warm_start=finder.prompt(reds(1), fit=BRIEF))
    segmenter.save(path := tmp_path / "red.pgma")
    loaded = Segmenter.load(path, precision="fp32")
    assert np.array_equal(loaded(QUERY).probability(0), segmenter(QUERY).probability(0))
    assert loaded.fitted.key == segmenter.fitted.key
    # Another model has other features, so the head is fitted anew.
    assert Segmenter.load(path, tiny.model("free")).fitted.plan.layers == ["visual.block12"]


def test_an_export_builds_the_head_in_or_says_that_it_lacks_it(cli, finder, tmp_path):
    pytest.importorskip("onnxruntime")
    from test_export import run_exported

    from pgma.export import export_prompt

    segmenter = finder.prompt(reds(), fit=BRIEF)
    segmenter.save(prompt := tmp_path / "red.pgma")
    assert cli("export", tmp_path / "red.onnx", "--prompt", prompt, "--built-in")[0] == 0
    exported = torch.tensor(run_exported(tmp_path / "red.onnx")[0]).sigmoid()
    own, plain = (
        np.abs(exported.numpy() - each(QUERY).probability(0)).mean()
        for each in (segmenter, finder.prompt(reds()))
    )
    assert own < min(2e-3, plain / 2)

    status, *said = cli("export", tmp_path / "red.npz", "--prompt", prompt)
    assert status == 0
    assert "leaves out the head" in "".join(said)
    with pytest.warns(UserWarning, match="leaves out the head"):
        export_prompt(segmenter, tmp_path / "again.npz")


def test_evaluation_fits_as_it_is_told(finder, hues, eager):
    plain, flooded = (pgma.evaluate(finder, hues, episodes=4, fit=fit) for fit in (False, True))
    assert flooded.protocol["fit"] is True
    assert flooded.miou < plain.miou / 2


def test_the_benchmark_resumes(finder_file, tmp_path, monkeypatch, capsys):
    folder, out = tiny.labelled_folder(tmp_path / "hues", classes=2, images=12), tmp_path / "out"
    script = str(Path(__file__).parents[1] / "benchmarks" / "domains.py")
    monkeypatch.syspath_prepend(Path(script).parent)

    def run(*more):
        arguments = [folder, "--out", out, "--model", finder_file, *more]
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(script, run_name="__main__")
        return json.loads(out.read_text())["sets"]["hues"]

    first, both = run("--shots", 3), run("--shots", 3, 10)
    assert both["3"] == first["3"]
    assert [scores["iou"] > 80 for scores in both["10"].values()] == [True, True]
    assert "| Mean |" in capsys.readouterr().out
    with pytest.raises(SystemExit):
        run("--no-fit")


def test_the_command_overrules_a_saved_prompt_either_way(cli, finder, tmp_path):
    finder.prompt(reds(1), fit=BRIEF).save(fitted := tmp_path / "fitted.pgma")
    finder.prompt(reds(1)).save(plain := tmp_path / "plain.pgma")
    photo = tiny.save(QUERY, tmp_path / "photo.png")
    for prompt, options, fits in [
        (fitted, [], True),
        (fitted, ["--assume-present"], True),
        (fitted, ["--no-fit"], False),
        (plain, [], False),
        (plain, ["--fit"], True),
    ]:
        out = ["--out", tmp_path / "out"]
        status, *said = cli("segment", photo, "--prompt", prompt, *out, *options)
        assert status == 0
        assert ("head fitted on the examples of red" in "".join(said)) == fits
