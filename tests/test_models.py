import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import tiny
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import pgma
from pgma import PgmaError, Target
from pgma.affinities import SelfAffinity
from pgma.assemble import GAU
from pgma.models import RECIPES
from pgma.models.plan import Node, compute_sparingly
from pgma.registry import AFFINITIES, ASSEMBLERS
from pgma.tasks import FSS, PRESETS, ZSS, Pair, Task

QUERY = tiny.scene(9)[0]


def red(shots=1, **options):
    return Target("red", [tiny.example(seed) for seed in range(shots)], **options)


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_states_its_presets_and_runs_exactly_their_pairs(name):
    model, seen = tiny.model(name, redrawing=()), []
    model.decoder.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    assert {key: task.pairs for key, task in model.tasks.items()} == RECIPES[name].tasks
    assert model.tasks["fss"].pairs == model.task.pairs
    assert tiny.model(name, tasks={}).tasks == model.tasks
    for key, task in model.tasks.items():
        if not task.pairs:
            assert (key, model.backbones.text_role) == ("zss", None)
            continue
        result = model.prompt(red(), task=PRESETS[key])(QUERY)
        assert np.isfinite(result.probabilities).all()
        assert result.labels.shape == QUERY.shape[:2]
        computed = zip(model.channels, seen[-1], strict=True)
        assert {channel.pair for channel, maps in computed if maps is not None} == set(task)


def test_a_preset_chooses_pairs_and_extending_adds_to_it(tmp_path):
    tiny.model("free", tasks={"cross_domain": ["ridge"]}).save(tmp_path / "model.safetensors")
    model = pgma.load(tmp_path / "model.safetensors", "cpu", "fp32")
    by_name, by_pairs, whole = (
        model.prompt(red(), task=task)(QUERY).probabilities
        for task in ("cross-domain", Task("mine", ["ridge"]), None)
    )
    assert np.array_equal(by_name, by_pairs)
    assert not np.allclose(by_name, whole, atol=0.01)
    larger = model.extend("nearest", "text_cosine")
    assert larger.tasks["cross_domain"].pairs == Task("", ["ridge", "nearest", "text_cosine"]).pairs
    assert larger.tasks["zss"].pairs == (*model.tasks["zss"], Pair("text_cosine"))
    with pytest.raises(PgmaError, match="lists nearest"):
        tiny.model("free", tasks={"fss": ["nearest"]})


def test_a_recipes_options_for_an_affinity_stay_out_of_the_priors_built_on_it():
    def channels(**options):
        model = tiny.model("free", pairs=["nearest", ("mask", "cross")], options=options)
        return list(pgma.explain(model.prompt(red()), QUERY).channels.values())

    (nearest, carried), (still, masked) = channels(), channels(cross={"masked": True})
    assert torch.equal(nearest, still)
    assert not torch.allclose(carried, masked, atol=0.01)


class Flat(GAU):
    def weigh(self, affinity):
        return super().weigh(affinity * 0)


class Blind(SelfAffinity):
    def forward(self, query):
        return super().forward(query) * 0


@pytest.mark.parametrize("prior", ["guided_text", "shared_words", "shared_meaning", "box_cut"])
def test_a_users_unit_and_affinity_take_effect_inside_a_prior(prior, monkeypatch):
    monkeypatch.setitem(ASSEMBLERS.module_dict, "flat", Flat)
    monkeypatch.setitem(AFFINITIES.module_dict, "blind", Blind)

    def maps(**changes):
        model = tiny.model(
            "free", pairs=[(prior, "cross" if prior == "box_cut" else "self")], **changes
        )
        priors = pgma.explain(model.prompt(red(2)), QUERY).priors
        return priors[f"{prior} @ block12"]

    usual = maps(options={})
    by_unit, by_affinity = (
        maps(assembler="flat", options={}),
        maps(options={prior: {"affinity": "blind"}}),
    )
    assert torch.allclose(by_unit, by_affinity, atol=1e-4)
    assert not torch.allclose(usual, by_unit, atol=1e-3)


@pytest.mark.parametrize("name", ["base", "pgma-rn50", "protoformer-rn50"])
def test_bf16_is_close_to_fp32(name):
    exact, rounded = (
        tiny.model(name, precision).prompt(red(), assume_present=True)(QUERY).probabilities
        for precision in ("fp32", "bf16")
    )
    assert np.abs(exact - rounded).mean() < 0.08


@pytest.mark.parametrize(("name", "published"), [("pgma-rn50", 2.7e6), ("pgma-rn50-lite", 1.4e6)])
def test_pgma_net_has_the_published_size(name, published):
    model = pgma.build(name, backbones={"visual": {"type": "clip-resnet", "weights": "random"}})
    assert sum(each.numel() for each in model.parameters()) == pytest.approx(published, rel=0.15)


def test_pgma_net_has_ten_channels_on_its_last_stage():
    channels = tiny.model("pgma-rn50").channels
    assert len([each for each in channels if each.layer in ("stage4.3", None)]) == 10
    assert len([each for each in channels if each.layer in ("stage3.1", None)]) == 6


@pytest.fixture
def passes(monkeypatch):
    """Counts the images that pass each backbone of a model."""
    counts = Counter()
    call = pgma.backbones.Backbone.forward

    def counted(self, images, layers):
        counts[type(self).__name__] += len(images)
        return call(self, images, layers)

    monkeypatch.setattr(pgma.backbones.Backbone, "forward", counted)
    return counts


def test_each_image_passes_each_backbone_once(passes):
    colours = (tiny.RED, tiny.BLUE)
    targets = [
        Target(name, [tiny.example(seed, colours, which) for seed in range(3)])
        for which, name in enumerate(["red", "blue"], start=1)
    ]
    segmenter = tiny.model("base").prompt(*targets, "green")
    assert passes == {"DinoV2": 3, "ClipVit": 3, "Pixels": 3}
    list(segmenter.map([QUERY] * 2))
    assert passes == {"DinoV2": 5, "ClipVit": 5, "Pixels": 5}


@pytest.fixture
def products(monkeypatch):
    """The number of keys in each cross-affinity that is computed."""
    counts, call = [], pgma.affinities.CrossAffinity.forward

    def counted(self, query, support):
        counts.append(support.shape[1:4].numel())
        return call(self, query, support)

    monkeypatch.setattr(pgma.affinities.CrossAffinity, "forward", counted)
    return counts


def test_encoding_keeps_a_value_only_until_its_last_use():
    held = []

    def add(*numbers):
        held.append(set(values))
        return sum(numbers)

    leaf = Node(leaf="x")
    double = Node(add, (leaf, leaf))
    triple = Node(add, (double, leaf))
    last = Node(add, (Node(add, (triple, double)),))
    values = {leaf: 1}
    assert compute_sparingly([last, triple], values) == [5, 3]
    assert held == [{leaf}, {leaf, double}, {double, triple}, {triple, *last.inputs}]


def test_a_query_meets_no_more_keys_than_ten_examples_have(products):
    model = tiny.model("base")
    for shots in (1, 10, 40):
        model.prompt(red(shots), zoom=1)(QUERY)
    assert products == [144, 1440, 1000]


def test_targets_on_the_same_images_share_an_affinity_and_keep_their_own_masks(products, tmp_path):
    model, colours = tiny.model("base"), (tiny.RED, tiny.BLUE)
    shown = [("red", 0, 1), ("blue", 0, 2), ("other", 1, 1)]
    targets = [Target(name, [tiny.example(seed, colours, which)]) for name, seed, which in shown]
    targets.insert(1, Target("green"))
    model.prompt(targets, zoom=1).save(tmp_path / "all.pgma")
    together = pgma.Segmenter.load(tmp_path / "all.pgma", model)(QUERY)
    assert len(products) == 2
    for index, target in enumerate(targets):
        alone = model.prompt(target, zoom=1)(QUERY)
        assert np.array_equal(together.probability(index), alone.probability(0))


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_cache_on_disk_spares_a_later_run_every_pass(precision, passes, tmp_path):
    model = tiny.model("base", precision)
    first, later = (
        model.prompt(red(2), cache=pgma.FeatureCache(tmp_path))(QUERY).probabilities for _ in "ab"
    )
    assert passes == {"DinoV2": 3, "ClipVit": 3, "Pixels": 3}
    assert np.array_equal(first, later)


def test_priors_that_share_an_affinity_share_one_product(monkeypatch):
    widths, carry = [], GAU.carry
    monkeypatch.setattr(GAU, "carry", lambda s, w, p: widths.append(p.shape[2]) or carry(s, w, p))
    tiny.model("free", pairs=FSS.pairs).prompt(red())(QUERY)
    assert widths == [2, 2]


def test_dropped_channels_are_not_computed_and_equal_zeros():
    model = tiny.model("pgma-rn50-lite")
    seen = []
    model.decoder.register_forward_pre_hook(lambda _, arguments: seen.append(arguments))
    model.prompt("red")(QUERY)
    channels, *extras = seen[0]
    assert {c.pair for c, x in zip(model.channels, channels, strict=True) if x is not None} == set(
        ZSS
    )
    zeros = [torch.zeros(1, 1, 3, 3) if each is None else each for each in channels]
    assert torch.allclose(
        model.decode(zeros, extras)[0], model.decode(channels, extras)[0], atol=1e-4
    )


@pytest.mark.parametrize(("text", "shots", "lean"), [("red", 1, 0), (None, 1, 2), ("red", 0, 2)])
def test_a_mask_leans_only_without_a_name_or_examples(text, shots, lean):
    def logits(given):
        model = tiny.model("base", logit_bias=given)
        model.decoder.presence[-1].bias.data.fill_(20)
        result = model.prompt(Target(text, [tiny.example()] * shots), zoom=1)(QUERY)
        return torch.tensor(result.probabilities).logit()

    assert (logits(2) - logits(0)).median() == pytest.approx(lean, abs=0.01)


def test_a_pair_can_carry_on_another():
    first = Pair("mask", "cross")
    backbones = {"visual": tiny.backbone("dinov2")}
    model = pgma.compose(Task("chain", [Pair(first, "self")]), backbones=backbones)
    pixels, labels = tiny.scene(5)
    assert tiny.iou(model.prompt(red(), assume_present=True)(pixels).mask(), labels == 1) > 0.5


def test_free_takes_new_pairs_at_once_and_a_trained_model_says_how(free):
    task = FSS.add("nearest")
    assert free.prompt(red(), task=task)(QUERY).labels.shape == QUERY.shape[:2]
    with pytest.raises(PgmaError, match=r"model\.extend"):
        tiny.model("pgma-rn50-lite").prompt(red(), task=task)


@pytest.mark.parametrize("name", ["base", "pgma-rn50", "protoformer-rn50"])
def test_extending_a_model_leaves_its_output_unchanged(name):
    model = tiny.model(name)
    extended = model.extend("visual", ("visual", "self"))
    assert len(extended.channels) > len(model.channels)
    before, after = (each.prompt(red())(QUERY).probabilities for each in (model, extended))
    assert np.allclose(before, after, atol=1e-4)


def test_extending_takes_a_new_backbone_and_shares_nothing():
    model = tiny.model("base")
    prior = {"type": "prototype", "layer": "cnn.level2"}
    extended = model.extend(prior, backbones={"cnn": tiny.backbone("timm")})
    before, after = (each.prompt(red())(QUERY).probabilities for each in (model, extended))
    assert np.allclose(before, after, atol=1e-4)
    extended.backbones.requires_grad_(True).to(torch.float64)
    assert np.array_equal(model.prompt(red())(QUERY).probabilities, before)
    with pytest.raises(PgmaError, match="needs a backbone in the role 'cnn'"):
        model.extend(prior)
    with pytest.raises(PgmaError, match="layer 'level9'"):
        extended.extend(prior | {"layer": "cnn.level9"})
    with pytest.raises(PgmaError, match="choose another role"):
        model.extend(backbones={"text": "pixels"})


def test_what_a_model_cannot_do_is_said():
    with pytest.raises(PgmaError, match=r"from a name alone.*use base, fast, free"):
        tiny.model("protoformer-rn50").prompt("dog")
    with pytest.raises(PgmaError, match="needs text"):
        pgma.compose(FSS, backbones={"visual": tiny.backbone("dinov2")})
    with pytest.raises(PgmaError, match="pgma train"):
        pgma.load("pgma-rn101")
    with pytest.raises(PgmaError, match="did you mean fast"):
        pgma.load("fsat")
    with pytest.raises(PgmaError, match="no device"):
        pgma.load("free", device="cuda:99")


def test_missing_weights_say_what_to_download_and_where(no_weights):
    with pytest.raises(
        PgmaError, match=r"download https://huggingface.co/timm/vit_small.* save it as"
    ):
        pgma.load("free").prompt(red(text=None))


def test_a_failed_download_says_how_to_do_without(monkeypatch):
    def fail(*_):
        raise RuntimeError("Cannot send a request, as the client has been closed.")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail)
    with pytest.raises(PgmaError, match=r"Could not fetch timm/vit_small.*PGMA_WEIGHTS"):
        pgma.load("free").prompt(red(text=None))


def test_loading_refuses_what_is_not_a_model(finder, finder_file, tmp_path):
    torch.save({"weights": 1}, tmp_path / "pickle.pt")
    with pytest.raises(PgmaError, match="not a pgma model"):
        pgma.load(tmp_path / "pickle.pt")
    with pytest.raises(PgmaError, match="is not a saved model"):
        finder.save(tmp_path / "pickle.pt")

    def load_changed(change):
        with safe_open(finder_file, "pt") as file:
            header = json.loads(file.metadata()["pgma"])
        change(header)
        save_file({}, tmp_path / "changed.safetensors", {"pgma": json.dumps(header)})
        return pgma.load(tmp_path / "changed.safetensors")

    with pytest.raises(PgmaError, match="upgrade pgma"):
        load_changed(lambda header: header.update(version=99))
    with pytest.raises(PgmaError, match=r"needs the plug-in.*'their_prior'"):
        load_changed(lambda header: header["recipe"].update(pairs=[["their_prior"]]))
    unpickling = {"visual": {"type": "timm", "config": {"checkpoint_path": "x.pt"}}}
    with pytest.raises(PgmaError, match="cannot set checkpoint_path"):
        load_changed(lambda header: header["recipe"].update(backbones=unpickling)).prompt(red())


def test_imports_stay_light():
    script = (
        "import sys, pgma, pgma.cli; assert 'torch' not in sys.modules; pgma.load('free');"
        "assert not {'open_clip', 'timm', 'mmengine.runner'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
