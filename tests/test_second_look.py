"""The second look at small finds, and the IoU that a result expects."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

import pgma
from pgma.models import Recipe
from pgma.predict.certainty import expected_iou
from pgma.predict.crops import blend, box_of, small_places


def blocks(*boxes, side=100):
    mask = np.zeros((side, side), bool)
    for x0, y0, x1, y1 in boxes:
        mask[y0:y1, x0:x1] = True
    return mask


def test_crops_hold_each_small_find_and_stay_in_the_image():
    places = small_places(
        blocks((0, 0, 20, 10), (22, 2, 26, 6), (90, 90, 96, 96), (50, 50, 51, 51))
    )
    assert [box_of(each, (200, 100)) for each in places] == [(0, 0, 88, 44), (150, 75, 200, 100)]
    assert small_places(blocks((0, 0, 40, 10), (90, 90, 96, 96))) == small_places(blocks()) == []


def test_a_crop_changes_only_its_own_place():
    merged = blend(-torch.ones(8, 8), torch.full((8, 8), 4.0), (0, 0, 50, 50), (100, 100))
    assert merged[0, 0] == merged[128, 128] == pytest.approx(2)
    assert (merged[256:] == -1).all()
    assert (merged[:, 255:] == -1).all()


def test_a_second_look_sharpens_a_small_find_unless_the_zoom_is_given():
    def photo(x, y):
        rows, columns = np.indices((900, 900))
        mask = abs(rows - y) + abs(columns - x) < 36
        return np.where(mask[..., None], tiny.RED, 128).astype(np.uint8), mask

    def score(looks, **options):
        model = tiny.colour_finder()
        model.recipe = replace(model.recipe, second_looks=looks, max_zoom=1)
        segmenter = model.prompt(pgma.Target("red", pgma.Example(*photo(300, 400))), **options)
        pixels, truth = photo(611, 207)
        return tiny.iou(segmenter(pixels).mask(), truth)

    assert score(2) > score(0) + 0.02
    assert score(2, zoom=1) == score(0)


@pytest.mark.parametrize("weights", [Recipe.certainty, pgma.load("base").recipe.certainty])
def test_a_firm_mask_is_surer_than_a_vague_one_or_an_empty_one(weights):
    shape = 20 - torch.hypot(*torch.meshgrid(*[torch.arange(-32.0, 32)] * 2, indexing="ij"))
    firm, vague = (expected_iou((shape * x).clamp(-8, 8), 0.99, weights) for x in (2, 0.05))
    empty, missed = (expected_iou(-torch.ones(8, 8), x, weights) for x in (0.001, 0.45))
    assert firm > max(vague + 0.2, empty)
    assert empty > missed
