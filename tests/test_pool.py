import random

import pytest
import tiny
import torch

import pgma
from pgma.data.datasets import TrainingEpisodes
from pgma.decoders import Decoded, Decoder
from pgma.engine.learner import Learner
from pgma.engine.stacked import Reader, Stack
from pgma.needs import Query, Step
from pgma.priors import Prior
from pgma.registry import DECODERS, PRIORS


def pooled(model, data, cache=None, **options):
    tasks = options.pop("tasks", {"fss": 1})
    learner, dataset = Learner(model, tasks=tasks, cache=cache), TrainingEpisodes(data, **options)
    return learner, learner.fill_pool(dataset, progress=False)


@pytest.mark.parametrize("name", ["base", "pgma-rn50", "protoformer-rn50"])
def test_a_pool_gives_the_inputs_and_gradients_of_fresh_episodes(name, hues):
    model, tasks = tiny.brief(name), dict.fromkeys(["fss", "zss", "unnamed", "bbox", "coseg"], 1)
    learner, pool = pooled(model, hues, pool=4, shots=[1, 2], tasks=tasks)
    for index, drawn in enumerate(pool.episodes):
        for choice in pool.choices[index]:
            nodes = list(filter(None, [*choice.plan.channels, *choice.plan.extras]))
            kept, _ = pool.values([index], choice)
            stack = Stack.of([drawn], max(each.size for each in model.backbones.values()))
            fresh, _ = Reader(stack, learner.tools.encoder)(stack.rows, choice)
            for got, own in zip(*(model.compute(nodes, x) for x in (kept, fresh)), strict=True):
                assert (got - own).abs().mean() < 0.02
                assert got.requires_grad == own.requires_grad


@pytest.mark.parametrize(
    ("name", "flips"), [("pgma-rn50", True), ("base", False), ("protoformer-rn50", False)]
)
def test_a_pool_flips_only_what_is_a_map(name, flips, hues):
    learner, _ = pooled(tiny.brief(name), hues, pool=1)
    random.seed(0)
    first, *others = (learner.assemble([0])[0] for _ in range(6))
    flipped = [each for each in others if not torch.equal(each.truth, first.truth)]
    assert bool(flipped) == flips
    for each in flipped:
        for x, y in zip([*first.extras, first.truth], [*each.extras, each.truth], strict=True):
            assert torch.equal(x.flip(-1), y)


def test_a_pool_is_shared_only_while_every_weight_learns(hues):
    model = tiny.learner()
    assert len({pooled(model, hues, pool=1)[1].filed_as for _ in range(2)}) == 1
    model.decoder.head.requires_grad_(False)
    assert len({pooled(model, hues, pool=1)[1].filed_as for _ in range(2)}) == 2


def helper(features):
    return features[:, :1].sigmoid()


def test_an_edit_to_a_priors_helper_reaches_the_pool(hues, tmp_path, monkeypatch):
    members = {"needs": (Query("local"),), "forward": lambda self, x: helper(x)}
    monkeypatch.setitem(
        PRIORS.module_dict, "mine", type("Mine", (Prior,), members | {"__module__": __name__})
    )

    def channel():
        model = tiny.learner(pairs=["mine", "nearest"])
        return pooled(model, hues, tmp_path, pool=1, augment=False)[0].assemble([0])[0].channels[0]

    assert channel().max() > 0
    monkeypatch.setitem(globals(), "helper", lambda features: features[:, :1] * 0)
    assert channel().max() == 0


class Nested(Decoder):
    def __init__(self, *, channels, shapes):
        super().__init__()
        self.project = torch.nn.Conv2d(shapes("local")[0], 1, 1)
        self.needs = (Step(torch.tanh, Step(self.project, Query("local"))),)

    def forward(self, channels, projected):
        return Decoded.from_logits(projected[:, 0] + channels[0][:, 0])


def test_a_pool_trains_a_step_that_is_nested_in_a_need(hues, tmp_path, monkeypatch):
    monkeypatch.setitem(DECODERS.module_dict, "nested", Nested)
    cache, options = tmp_path / "cache", {"steps": 2, "pool": 2, "hold_out": 0, "weight_decay": 0}
    model = pgma.train(
        tiny.learner(decoder="nested"),
        hues,
        tmp_path / "run",
        cache=pgma.FeatureCache(cache),
        **options,
    )
    assert not tiny.same_weights(model, pgma.load(tmp_path / "run" / "start.safetensors"))
    assert not list(cache.glob("assembled-*"))
