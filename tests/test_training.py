import json
import random
import shutil

import pytest
import tiny
import torch
from mmengine.hooks import Hook

import pgma
from pgma import PgmaError
from pgma.data import read_labelled
from pgma.engine.feeds import ANY_KIND, Feed
from pgma.engine.lessons import Curriculum, load
from pgma.engine.pool import PooledFeed
from pgma.engine.settings import Settings
from pgma.models import RECIPES
from pgma.models.graph import Kind
from pgma.models.recipes import first_design
from pgma.tasks import Task

QUICK = {"steps": 4, "batch_size": 2, "validations": 2, "validation_episodes": 2, "hold_out": 0}


class Kill(Hook):
    def __init__(self, step):
        self.step = step

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if batch_idx == self.step:
            raise KeyboardInterrupt


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))


ON_A_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize(
    ("device", "precision"),
    [("cpu", "fp32"), *(pytest.param("cuda", x, marks=ON_A_GPU) for x in ("bf16", "fp16"))],
)
def test_a_composed_model_learns_to_segment_unseen_classes(device, precision, hues, tmp_path):
    torch.manual_seed(0)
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
    before = pgma.evaluate(model, test).miou
    options = {"steps": 60, "learning_rate": 5e-3, "tasks": {"fss": 1}, "pool": 60, "hold_out": 0}
    pgma.train(model, hues, tmp_path, unseen=unseen, validations=1, **options)
    after = pgma.evaluate(pgma.load(tmp_path), test)
    assert after.miou > max(before + 25, 55)
    assert after.protocol["classes_trained_on"] == []
    assert pgma.evaluate(model, hues, episodes=16).protocol["classes_trained_on"]


@pytest.mark.parametrize("name", ["base", "pgma-rn50", "protoformer-rn50"])
def test_a_killed_run_resumes_to_the_same_weights(name, hues, tmp_path):
    options = QUICK | ({"pool": 8} if name == "base" else {})
    whole = pgma.train(tiny.model(name), hues, tmp_path / "whole", **options)
    assert not same_weights(whole, tiny.model(name))
    with pytest.raises(KeyboardInterrupt):
        pgma.train(tiny.model(name), hues, tmp_path / "cut", hooks=[Kill(3)], **options)
    # Step 0 is done, so this hook would fire only if the run began again.
    resumed = pgma.train(tiny.model(name), hues, tmp_path / "cut", hooks=[Kill(0)], **options)
    assert same_weights(whole, resumed)
    assert (tmp_path / "cut" / "curves.png").exists()


@pytest.mark.parametrize("has_model", [True, False])
def test_a_run_of_the_first_design_of_base_resumes(has_model, hues, tmp_path):
    def first():
        recipe = first_design(tiny.model("base").recipe)
        return tiny.model("base", pairs=recipe.pairs, decoder=recipe.decoder)

    options = QUICK | {"pool": 4}
    with pytest.raises(KeyboardInterrupt):
        pgma.train(first(), hues, tmp_path / "cut", hooks=[Kill(3)], **options)
    whole = pgma.train(
        first(), hues, shutil.copytree(tmp_path / "cut", tmp_path / "all"), **options
    )
    if not has_model:
        (tmp_path / "cut" / "model.safetensors").unlink()
    today = tiny.model("base")
    before = today.fingerprint()
    with pytest.raises(PgmaError, match="another seed"):
        pgma.train(today, hues, tmp_path / "cut", **options, seed=1)
    assert today.fingerprint() == before != whole.fingerprint()
    assert pgma.train(today, hues, tmp_path / "cut", hooks=[Kill(0)], **options) is today
    assert today.fingerprint() == whole.fingerprint()


@pytest.mark.parametrize("name", ["base", "pgma-rn50", "protoformer-rn50"])
def test_a_pool_gives_the_inputs_and_gradients_of_fresh_episodes(name, hues):
    model = tiny.model(name)
    settings = Settings.of(model.recipe.training, {"pool": 4, "augment": False, "shots": [1, 2]})
    curriculum = Curriculum(model, [read_labelled(hues)], settings)
    pooled, fresh = (kind(curriculum, 1, 0, None, ()) for kind in (PooledFeed, Feed))
    batch = pooled.draw(random.Random(0))[:6]
    channels, extras, _ = pooled.inputs(batch)
    for row, (index, use, _) in enumerate(batch):
        wanted = fresh.inputs((use, [load(pooled.pool[index][0], use, None)]))
        for got, own in zip(channels + extras, wanted.channels + wanted.extras, strict=True):
            if own is None:
                assert got is None or not got[row].any()
            else:
                assert (got[row] - own[0]).abs().mean() < 0.01
                assert got.requires_grad == own.requires_grad


@pytest.mark.parametrize(
    ("name", "flips"), [("pgma-rn50", True), ("base", False), ("protoformer-rn50", False)]
)
def test_a_pool_flips_only_what_is_a_map(name, flips, hues):
    curriculum = Curriculum(tiny.model(name), [read_labelled(hues)], Settings(pool=1))
    feed = PooledFeed(curriculum, 1, 0, None, ())
    index, use, _ = feed.draw(random.Random(0))[0]
    plain, asked = (feed.inputs([(index, use, flip)]) for flip in (False, True))
    for x, y in zip([*plain.extras, plain.truth], [*asked.extras, asked.truth], strict=True):
        assert torch.equal(x.flip(-1) if flips else x, y)


def test_a_pool_is_not_shared_once_a_part_is_frozen(hues):
    model = tiny.model("pgma-rn50")
    curriculum = Curriculum(model, [read_labelled(hues)], Settings(pool=2))

    def name():
        return PooledFeed(curriculum, 1, 0, None, ()).filed_as

    assert name() == name()
    model.graph.requires_grad_(False)
    assert name() != name()


def test_lessons_can_hold_negative_examples_and_near_misses(hues):
    data = read_labelled(hues)
    settings = Settings(negatives=0.99, near_misses=0.99)
    curriculum = Curriculum(tiny.model("base"), [data], settings)
    for rng in map(random.Random, range(5)):
        lesson = curriculum.draw_lesson(1, rng)
        query, name, (shown, negative) = vars(lesson.episode).values()
        assert name in shown.classes - negative.classes
        assert negative is not query
        assert negative.classes & query.classes
        assert curriculum.draw_use([lesson], rng, ANY_KIND).evidence.kinds <= {Kind.MASK}


def test_a_new_run_never_overwrites_an_old_one(hues, tmp_path):
    options = QUICK | {"steps": 1, "pool": 2}
    pgma.train(tiny.model("base"), hues, tmp_path, **options)
    with pytest.raises(PgmaError, match="another seed"):
        pgma.train(tiny.model("base"), hues, tmp_path, **options, seed=1)
    with pytest.raises(PgmaError, match="not empty"):
        pgma.train(tiny.model("base"), hues, hues, **options)


def test_a_loss_that_is_not_finite_stops_the_run(hues, tmp_path):
    with pytest.raises(PgmaError, match=r"not finite at step \d.*learning_rate"):
        pgma.train(tiny.model("pgma-rn50-lite"), hues, tmp_path, **QUICK, learning_rate=1e30)


def test_bf16_workers_and_held_out_classes(hues, tmp_path):
    options = QUICK | {"steps": 2, "hold_out": ["hue 2"], "workers": 1}
    model = pgma.train(tiny.model("pgma-rn50", "bf16"), hues, tmp_path, **options)
    assert "hue 2" not in model.trained_on[0]["classes"]
    assert all(each.dtype == torch.float32 for each in model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": 1}, "Unknown training setting"),
        ({"steps": 0}, "from 1 up"),
        ({"negatives": 1}, "a share from 0"),
    ],
)
def test_bad_settings(options, message, hues, tmp_path):
    with pytest.raises(PgmaError, match=message):
        pgma.train(tiny.model("pgma-rn50"), hues, tmp_path, **options)


def test_train_from_a_config_file_then_fine_tune(cli, hues, tmp_path):
    backbones = {
        role: tiny.backbone(spec) for role, spec in RECIPES["pgma-in1k-rn50"].backbones.items()
    }
    (config := tmp_path / "run.py").write_text(
        f"recipe = dict(backbones={backbones})\n"
        "hooks = [dict(type='EmptyCacheHook')]\nbatch_size = 2"
    )
    first = ["--model", "pgma-in1k-rn50", "--config", config, "--out", tmp_path / "a"]
    assert cli("train", hues, *first, "--steps", 2, "--set", "learning_rate=1e-4")[0] == 0
    second = ["--model", tmp_path / "a", "--out", tmp_path / "b", "--classes", "hue 0,hue 1"]
    assert cli("train", hues, *second, "--steps", 1)[0] == 0
    earlier, later = pgma.load(tmp_path / "b").trained_on
    assert (earlier["settings"]["learning_rate"], earlier["settings"]["batch_size"]) == (1e-4, 2)
    assert later["classes"] == ["hue 0", "hue 1"]

    tiny.model("base").save(untrained := tmp_path / "untrained.safetensors")
    assert "untrained decoder" in cli("segment", hues, "--name", "x", "--model", untrained)[2]


def test_two_processes_train_and_score_each_episode_once(hues, tmp_path):
    tiny.model("pgma-rn50").save(tmp_path / "start.safetensors")
    (script := tmp_path / "job.py").write_text(
        "import os, sys, pgma\n"
        "data, out = sys.argv[1:]\n"
        "model = pgma.load(f'{out}/start.safetensors', 'cpu', 'fp32')\n"
        "pgma.train(model, data, f'{out}/run', steps=3, batch_size=1, validations=1)\n"
        "report = pgma.evaluate(model, data, episodes=9)\n"
        "report.save(f'{out}/{os.environ[\"RANK\"]}.json')\n"
    )
    tiny.in_two_processes(script, hues, tmp_path)
    alone = pgma.evaluate(pgma.load(tmp_path / "run", "cpu", "fp32"), hues, episodes=9)
    for rank in "01":
        report = json.loads((tmp_path / f"{rank}.json").read_text())
        assert sum(each["episodes"] for each in report["classes"].values()) == 9
        assert report["miou"] == pytest.approx(alone.miou, abs=0.02)
