"""Batches that are stacked, augmented and turned round are the episodes that they stand for."""

import random

import pytest
import tiny
import torch

import pgma
from pgma.data.augment import Augmentation
from pgma.data.datasets import TrainingEpisodes
from pgma.engine.learner import Learner
from pgma.engine.stacked import Reader, collate_episodes


def stack_of(hues, side=96, **options):
    return collate_episodes(list(TrainingEpisodes(hues, **options)), [side])["episodes"]


def test_lazy_episodes_stack_as_read_ones_do(hues):
    options = {"length": 6, "absent": 0.4, "negatives": 0.4, "augment": {"noise": 3}}
    lazy, read = (stack_of(hues, lazy=x, **options) for x in (True, False))
    assert (lazy.rows, lazy.augment) == (read.rows, read.augment)
    assert torch.equal(lazy.pixels, read.pixels)
    assert torch.equal(lazy.labels, read.labels)
    assert {row.reversible for row in lazy.rows} == {True, False}


@pytest.mark.parametrize(
    "augment", [True, {"scale": 2, "stretch": 1, "degrees": 180, "shift": 0.3}]
)
def test_augmentation_moves_an_image_and_its_mask_alike(augment, tmp_path):
    stack = stack_of(tiny.labelled_folder(tmp_path, 2, 4), 256, length=8, augment=augment)
    torch.manual_seed(0)
    moved = Reader(stack, Learner(tiny.learner()).tools.encoder)
    cover, valid = moved.labels.unbind(dim=1)
    coloured = (moved.images.amax(dim=1) - moved.images.amin(dim=1) > 0.4).float()
    assert coloured[cover > 0.9].mean() > 0.99
    assert coloured[valid == 0].sum() == 0
    assert (cover.sum(dim=(1, 2)) >= stack.labels[:, 0].float().sum(dim=(1, 2)) / 4).all()
    assert (cover - stack.labels[:, 0]).abs().mean() > 0.05


def test_noise_is_as_strong_as_asked_on_some_images_only():
    torch.manual_seed(0)
    images, labels = torch.full((200, 3, 16, 16), 0.45), torch.ones(200, 2, 4, 4)
    levels = 255 * Augmentation(noise=20)(images, labels)[0].std(dim=(1, 2, 3))
    assert 18 < levels.max() < 22
    assert 0.2 < (levels > 0.01).float().mean() < 0.4
    for setting, message in [({"nose": 1}, "did you mean noise"), ({"scale": -1}, "from 0 up")]:
        with pytest.raises(pgma.PgmaError, match=message):
            Augmentation.of(setting)


@pytest.mark.parametrize("cache", [None, pgma.FeatureCache()])
def test_both_ways_adds_the_exchanged_episodes_and_no_pass_of_the_backbone(cache, hues):
    model = tiny.brief("pgma-rn50")
    items = list(TrainingEpisodes(hues, length=2, augment=False))
    exchanged = [
        x | {"query": x["support"][0], "target": x["masks"][0]}
        | {"support": [x["query"]], "masks": [x["target"]]}
        for x in items
    ]  # fmt: skip

    def assembled(items, **options):
        (group,) = Learner(model, tasks={"fss": 1}, **options).assemble(
            collate_episodes(items)["episodes"]
        )
        return [*group.channels, *group.extras, group.truth]

    plain, passed = assembled(items + exchanged), []
    model.backbones["visual"].register_forward_hook(lambda _, x, y: passed.append(len(x[0])))
    for own, expected in zip(assembled(items, both_ways=True, cache=cache), plain, strict=True):
        assert torch.allclose(own, expected, atol=2e-3)
    assert sum(passed) <= 4


def test_a_task_for_each_step_makes_one_group_and_still_varies(hues):
    learner = Learner(tiny.learner(), tasks={"fss": 1, "bbox": 1}, task_a_step=True)
    stack, tasks = stack_of(hues, 32, length=8), set()
    random.seed(0)
    draw = learner.tools.drop.draw
    learner.tools.drop.draw = lambda *given: tasks.add((x := draw(*given)).name) or x
    assert [len(learner.assemble(stack)) for _ in range(6)] == [1] * 6
    assert tasks == {"fss", "bbox"}
