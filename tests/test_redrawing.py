"""SAM's vote on a mask's outline."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

import pgma
from pgma.data import Picture
from pgma.maps import resize
from pgma.models import RECIPES
from pgma.models.sam import Outlines
from pgma.predict import redrawing


class RedSam:
    """Its readings are nothing, all that is red near the box, and everything."""

    def __init__(self):
        self.encoded = 0

    def encode(self, pixels):
        self.encoded += 1
        return resize((pixels[..., 0].int() - pixels[..., 1] > 60).float(), (128, 128)) > 0.5

    def decode(self, red, boxes):
        logits = torch.full((len(boxes), 3, 128, 128), -9.0)
        logits[:, 2] = 9
        for own, box in zip(logits, boxes, strict=True):
            x0, y0, x1, y1 = (128 * box + torch.tensor([-8, -8, 8, 8])).clamp(min=0).int()
            own[1, y0:y1, x0:x1] += 18 * red[y0:y1, x0:x1]
        return Outlines(logits, torch.full((len(boxes), 3), 0.9))


@pytest.fixture
def sam(monkeypatch):
    fake = RedSam()
    monkeypatch.setattr(redrawing, "load_sam", lambda *_: fake)
    return fake


@pytest.fixture(params=["recipe", "shipped"])
def model(request):
    recipe = RECIPES["large"] if request.param == "recipe" else pgma.load("large").recipe
    model = tiny.colour_finder()
    model.recipe = replace(model.recipe, redrawing=recipe.redrawing)
    return model


def discs(*circles):
    """How deep each pixel of a wide image lies in some discs."""
    rows, columns = np.indices((300, 500))
    return np.max([radius - np.hypot(columns - x, rows - y) for x, y, radius in circles], axis=0)


def redrawn(model, depth, truth):
    picture = Picture(np.where(truth[..., None], tiny.RED, 128).astype(np.uint8))
    logits = torch.tensor(depth / 4, dtype=torch.float32).clamp(-6, 6)
    return (resize(redrawing.redraw(model, picture, logits), truth.shape) > 0).numpy()


@pytest.mark.parametrize("places", [[(460, 40)], [(60, 250), (160, 220)], [(50, 50), (440, 250)]])
def test_each_region_takes_the_outline_that_sam_sees(places, model, sam):
    truth = discs(*((x, y, 30) for x, y in places)) > 0
    rough = discs(*((x + 4, y - 3, 30) for x, y in places))
    assert tiny.iou(rough > 0, truth) < 0.82
    assert tiny.iou(redrawn(model, rough, truth), truth) > 0.92
    assert sam.encoded == 1


def test_a_region_that_sam_does_not_see_stays(model, sam):
    depth = discs((250, 150, 50))
    assert tiny.iou(redrawn(model, depth, depth > 99), depth > 0) > 0.98


def test_regions_past_the_largest_stay_as_they_are(model, sam):
    large = [(40 + 55 * index, 60, 22) for index in range(redrawing.MOST_REGIONS)]
    small = discs((250, 200, 12)) > 0
    found = redrawn(model, discs(*large, (250, 200, 12)), discs(*large) > 0)
    assert tiny.iou(found[150:], small[150:]) > 0.95


def test_sam_is_asked_only_about_finds_that_need_no_tiles(model, sam):
    target = pgma.Target("red", [tiny.example()])
    model.prompt(target, zoom=2)(tiny.scene(1)[0])
    assert not model.prompt(target)(np.full((90, 120, 3), 128, np.uint8)).mask().any()
    assert sam.encoded == 0
    pixels, labels = tiny.scene(1)
    assert tiny.iou(model.prompt(target)(pixels).mask(), labels == 1) > 0.9
    assert sam.encoded == 1
