import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from tiny import Kill, same_weights

import pgma
from pgma import PgmaError
from pgma.data import read_labelled
from pgma.data.datasets import TrainingEpisodes
from pgma.engine.batches import LoadedEpisode
from pgma.engine.channel_drop import CHANNEL_DROP, ChannelDrop
from pgma.models import RECIPES
from pgma.storage import fingerprint, loading
from pgma.tasks import Kind, Task

QUICK = {"steps": 4, "batch_size": 2, "validations": 2, "validation_episodes": 2, "hold_out": 0}
ON_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "fp32"), *(pytest.param("cuda", x, marks=ON_A_GPU) for x in ("bf16", "fp16"))],
)
def test_a_composed_model_learns_to_segment_unseen_classes(device, precision, hues, tmp_path):
    model = pgma.compose(
        Task("mine", ["nearest", ("mask", "cross")]),
        backbones={"visual": tiny.backbone("dinov2")},
        decoder={
            "type": "hierarchical",
            "stages": ["block12"],
            "details": [],
            "widths": [8, 8, 16],
        },
        device=device,
        precision=precision,
    )
    unseen = ["hue 1", "hue 4", "hue 6"]
    test = read_labelled(hues).only(unseen)
    options = {"steps": 60, "learning_rate": 5e-3, "tasks": {"fss": 1}, "pool": 60, "hold_out": 0}
    pgma.train(model, hues, tmp_path, unseen=unseen, validations=1, **options)
    before = pgma.evaluate(pgma.load(tmp_path / "start.safetensors"), test).miou
    after = pgma.evaluate(pgma.load(tmp_path), test)
    assert after.miou > max(before + 25, 55)
    assert after.protocol["classes_trained_on"] == []
    assert pgma.evaluate(model, hues, episodes=16).protocol["classes_trained_on"]


@pytest.mark.parametrize("name", ["base", "pgma-rn50", "protoformer-rn50"])
def test_a_killed_run_resumes_to_the_same_weights(name, hues, tmp_path):
    options = QUICK | ({"pool": 8} if name == "base" else {})
    whole = pgma.train(tiny.brief(name), hues, tmp_path / "whole", **options)
    assert not same_weights(whole, pgma.load(tmp_path / "whole" / "start.safetensors"))
    with pytest.raises(KeyboardInterrupt):
        pgma.train(tiny.brief(name), hues, tmp_path / "cut", hooks=[Kill(3)], **options)
    # Step 0 is done, so this hook would fire only if the run began again.
    resumed = pgma.train(tiny.brief(name), hues, tmp_path / "cut", hooks=[Kill(0)], **options)
    assert same_weights(whole, resumed)
    assert (tmp_path / "cut" / "curves.png").exists()


@ON_A_GPU
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", ["base", "pgma-rn50", "protoformer-rn50"])
def test_a_killed_run_resumes_on_cuda(name, precision, hues, tmp_path):
    options = QUICK | {"steps": 12} | ({"pool": 8} if name == "base" else {})

    def train(hook):
        model = tiny.brief(name).place("cuda", precision)
        return pgma.train(model, hues, tmp_path, hooks=[hook], **options)

    with pytest.raises(KeyboardInterrupt):
        train(Kill(7))
    halfway = pgma.load(tmp_path, "cpu")
    assert not same_weights(halfway, train(Kill(0)).cpu())


def test_the_seed_decides_the_first_weights_unless_the_user_has_set_them(hues, tmp_path):
    def start(name, seed, change=lambda model: model):
        torch.manual_seed(len(name))
        pgma.train(change(tiny.learner()), hues, tmp_path / name, **QUICK | {"steps": 1}, seed=seed)
        return pgma.load(tmp_path / name / "start.safetensors")

    def fill(model):
        model.decoder.head.weight.data.fill_(0.5)
        return model

    first = start("a", 0)
    assert same_weights(first, start("bb", 0))
    assert not same_weights(first, start("ccc", 1))
    assert (start("dddd", 0, fill).decoder.head.weight == 0.5).all()


@pytest.mark.parametrize("added", [[], ["visual"]])
def test_a_run_resumes_from_its_own_start_after_the_shipped_model_changes(
    added, hues, tmp_path, monkeypatch
):
    def ship(**changes):
        model = tiny.learner(name="fast", **changes)
        model.trained_on = [{"classes": []}]
        model.save(tmp_path / "fast.safetensors")

    def given():
        return pgma.load("fast", "cpu", "fp32").extend(*added)

    monkeypatch.setattr(loading, "SHIPPED", tmp_path)
    ship()
    whole = pgma.train(given(), hues, tmp_path / "whole", **QUICK)
    with pytest.raises(KeyboardInterrupt):
        pgma.train(given(), hues, tmp_path / "cut", hooks=[Kill(3)], **QUICK)
    ship(pairs=["nearest", "prototype", "ridge"])
    with pytest.raises(PgmaError, match="another model"):
        pgma.train(given().extend("shape"), hues, tmp_path / "cut", **QUICK)
    resumed = pgma.train(given(), hues, tmp_path / "cut", hooks=[Kill(0)], **QUICK)
    assert fingerprint(resumed) == fingerprint(whole)


def test_episodes_can_hold_negative_examples_and_near_misses(hues):
    dataset = TrainingEpisodes(hues, negatives=0.99, near_misses=0.99, pool=5)
    drop = ChannelDrop(tiny.model("base"), CHANNEL_DROP)
    for drawn in dataset.pool:
        query, name, (shown, negative) = vars(drawn.episode).values()
        assert name in shown.classes - negative.classes
        assert negative is not query
        assert negative.classes & query.classes
        choices = drop.choices(LoadedEpisode.of(drawn.load()).offer)
        assert {kind for each in choices for kind in each.has.kinds} == {Kind.MASK}


def test_a_task_that_the_model_cannot_run_is_never_swapped_for_another(hues, tmp_path, capsys):
    with pytest.raises(PgmaError, match="no pair for zss"):
        pgma.train(tiny.learner(), hues, tmp_path, tasks={"zss": 1})
    pgma.train(tiny.learner(), hues, tmp_path, tasks={"zss": 1, "fss": 1}, **QUICK | {"steps": 1})
    assert "no pair for zss, which is not trained" in capsys.readouterr().err

    drop = ChannelDrop(model := tiny.brief("pgma-rn50"), {"zss": 1})
    (choice,) = drop.choices(LoadedEpisode.of(TrainingEpisodes(hues)[0]).offer)
    kept = zip(model.channels, drop.kept(choice, random.Random(0)), strict=True)
    assert {channel.pair for channel, keeps in kept if keeps} == set(model.tasks["zss"])


def test_a_new_run_never_overwrites_or_passes_for_an_old_one(hues, tmp_path, capsys):
    labels, options = shutil.copytree(hues, tmp_path / "hues"), QUICK | {"steps": 1}
    trained = pgma.train(tiny.learner(), labels, tmp_path / "run", **options)
    for model, changes, message in [
        (tiny.learner(), {"seed": 1}, "another seed"),
        (tiny.learner(), {"loss": "dice"}, "another"),
        (trained, {}, "another model"),
    ]:
        with pytest.raises(PgmaError, match=message):
            pgma.train(model, labels, tmp_path / "run", **options | changes)
    with pytest.raises(PgmaError, match="not empty"):
        pgma.train(tiny.learner(), labels, labels, **options)
    assert same_weights(trained, pgma.train(tiny.learner(), labels, tmp_path / "run", **options))
    assert "had already finished" in capsys.readouterr().err

    for folder in ("masks", "images"):
        file = labels / folder / "5.png"
        tiny.save(np.asarray(tiny.Image.open(file))[::-1], file)
        with pytest.raises(PgmaError, match="another set of labels"):
            pgma.train(tiny.learner(), labels, tmp_path / "run", **options)
        shutil.copy(hues / folder / "5.png", file)


@pytest.mark.parametrize(("images", "scored_on"), [(24, "held-out"), (3, "training images")])
def test_a_fine_tune_that_collapses_says_so_and_keeps_its_start(
    images, scored_on, hues, tmp_path, capsys
):
    options = {"tasks": {"fss": 1}, "validations": 1, "validation_episodes": 4}
    start = pgma.train(
        tiny.learner(),
        hues,
        tmp_path / "a",
        **options | {"steps": 25, "hold_out": 0, "learning_rate": 0.02, "pool": 12},
    )
    weights, data = fingerprint(start), read_labelled(hues)
    data = replace(data, samples=data.by_class["hue 0"][:3] if images == 3 else data.samples)

    def upside_down(output, target, valid):
        return output.logits.mean()

    options |= {"steps": 4, "learning_rate": 1.0, "hold_out": 0.3 if images > 3 else 0.1}
    assert (
        fingerprint(pgma.train(start, data, tmp_path / "b", loss=upside_down, **options)) == weights
    )
    last = capsys.readouterr().err.splitlines()[-1]
    assert scored_on in last
    assert "before training" in last
    assert "the starting weights, so those are kept" in last


def test_a_loss_that_is_not_finite_stops_the_run(hues, tmp_path):
    with pytest.raises(PgmaError, match=r"not finite at step \d.*learning_rate"):
        pgma.train(tiny.learner(), hues, tmp_path, **QUICK, learning_rate=1e30)


def test_bf16_workers_and_held_out_classes(hues, tmp_path):
    options = QUICK | {"steps": 2, "hold_out": ["hue 2"], "workers": 1}
    model = pgma.train(tiny.brief("pgma-rn50", "bf16"), hues, tmp_path, **options)
    assert "hue 2" not in model.trained_on[0]["classes"]
    assert all(each.dtype == torch.float32 for each in model.parameters())


def test_unfrozen_backbones_learn_and_are_saved(hues, tmp_path):
    model = tiny.brief("base")
    published = model.backbones["visual"].requires_grad_(True).net.cls_token.clone()
    options = QUICK | {"steps": 2, "shots": 1, "tasks": {"unnamed": 1}}
    pgma.train(model, hues, tmp_path, cache=pgma.FeatureCache(), **options)
    learnt = pgma.load(tmp_path).backbones["visual"].net.cls_token
    assert torch.equal(learnt, model.backbones["visual"].net.cls_token)
    assert not torch.equal(learnt, published)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": 1}, "Unknown training setting"),
        ({"steps": 0}, "from 1 up"),
        ({"negatives": 1}, "a share from 0"),
        ({"param_scheduler": [{"type": "StepLR", "step_size": 1}]}, "StepLR by_epoch=False"),
        (
            {"hooks": [{"type": "EarlyStoppingHook", "monitor": "miou"}], "hold_out": 0},
            "needs a val",
        ),
        ({"loss": "dcie"}, "did you mean dice"),
        ({"loss": "dice", "dice": 1}, "dice has no effect beside your own loss"),
    ],
)
def test_bad_settings(options, message, hues, tmp_path):
    with pytest.raises(PgmaError, match=message):
        pgma.train(tiny.learner(), hues, tmp_path, **options)
    assert not any(tmp_path.iterdir())


def test_train_from_a_config_file_then_fine_tune(cli, hues, tmp_path):
    backbones = {
        role: tiny.backbone(spec) for role, spec in RECIPES["pgma-in1k-rn50"].backbones.items()
    }
    (config := tmp_path / "run.py").write_text(
        f"recipe = dict(backbones={backbones})\n"
        "custom_imports = dict(imports=['colorsys'])\n"
        "custom_hooks = [dict(type='EMAHook')]\n"
        "hooks = [dict(type='EmptyCacheHook')]\nbatch_size = 2"
    )
    first = ["--model", "pgma-in1k-rn50", "--config", config, "--out", tmp_path / "a"]
    assert cli("train", hues, *first, "--steps", 2, "--set", "learning_rate=1e-4")[0] == 0
    second = ["--model", tmp_path / "a", "--out", tmp_path / "b", "--classes", "hue 0,hue 1"]
    status, _, said = cli(
        "train", hues, *second, "--steps", 1, "--val", hues, "--set", "validation_episodes=2"
    )
    assert (status, "mIoU on the validation set" in said) == (0, True)
    earlier, later = pgma.load(tmp_path / "b").trained_on
    assert (earlier["settings"]["learning_rate"], earlier["settings"]["batch_size"]) == (1e-4, 2)
    assert later["classes"] == ["hue 0", "hue 1"]

    tiny.learner().save(untrained := tmp_path / "untrained.safetensors")
    assert "untrained decoder" in cli("segment", hues, "--name", "x", "--model", untrained)[2]


def test_a_papers_recipe_starts_from_shipped_weights_only_when_asked(cli, hues, monkeypatch):
    starts = []
    monkeypatch.setattr(pgma, "train", lambda model, *_, **__: starts.append(model.trained_on))
    command = ["train", hues, "--out", "unused", "--model"]
    for options in (["pgma-rn50"], ["pgma-rn50", "--fine-tune"], ["fast"]):
        assert cli(*command, *options)[0] == 0
    assert list(map(bool, starts)) == [False, True, True]
    assert "untrained decoder" in cli(*command, "pgma-rn101", "--fine-tune")[2]


def test_two_processes_train_and_score_each_episode_once(hues, tmp_path):
    tiny.learner().save(tmp_path / "start.safetensors")
    (script := tmp_path / "job.py").write_text(
        "import os, sys, pgma\n"
        "data, out = sys.argv[1:]\n"
        "model = pgma.load(f'{out}/start.safetensors', 'cpu', 'fp32')\n"
        "pgma.train(model, data, f'{out}/run', steps=3, validations=1, hold_out=0.3)\n"
        "report = pgma.evaluate(model, data, episodes=9)\n"
        "report.save(f'{out}/{os.environ[\"RANK\"]}.json')\n"
    )
    tiny.in_two_processes(script, hues, tmp_path)
    alone = pgma.evaluate(pgma.load(tmp_path / "run", "cpu", "fp32"), hues, episodes=9)
    for rank in "01":
        report = json.loads((tmp_path / f"{rank}.json").read_text())
        assert sum(each["episodes"] for each in report["classes"].values()) == 9
        assert report["miou"] == pytest.approx(alone.miou, abs=0.02)
