"""The shipped models on real photos, with their real backbones."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from skimage import data
from tiny import RED, iou, same_weights

import pgma
from pgma import Example, Target
from pgma.backbones.clip import TEMPLATES
from pgma.maps import resize
from pgma.predict import clicks
from pgma.predict.redrawing import redraw
from pgma.storage.loading import READY, SHIPPED

LEFT, RIGHT, _ = data.stereo_motorcycle()
BOX = (115, 75, 690, 450)


@pytest.fixture(scope="module")
def fast():
    return pgma.load("fast")


def test_quick_start_finds_every_coin(tmp_path, monkeypatch):
    import cv2

    monkeypatch.chdir(tmp_path)
    scope = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "quick_start.py"))
    assert (tmp_path / "found.png").exists()
    # Two coins all but touch.
    cores = cv2.erode(scope["result"].labels, np.ones((7, 7), np.uint8))
    areas = cv2.connectedComponentsWithStats(cores)[2][1:, 4]
    assert (areas > 500).sum() == 18


def test_one_click_counts_every_coin(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(clicks, "SIDE", 512)
    scope = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "count_and_measure.py"))
    assert scope["result"].counts == {"coin": 24}


def test_a_name_finds_its_thing_and_an_absent_one_nothing(fast):
    result = fast.prompt("cat", "motorcycle")(RIGHT)
    assert 0.15 < result.mask("motorcycle").mean() < 0.4
    assert not result.mask("cat").any()
    assert result.scores[0] < 0.5 < result.scores[1]


def test_a_meaningless_name_does_no_harm(fast):
    cache = pgma.FeatureCache()
    example = Example(LEFT, fast.prompt("motorcycle", cache=cache)(LEFT).mask())
    named, unnamed = (
        fast.prompt(Target(name, [example]), cache=cache)(RIGHT).mask()
        for name in ("defect_3", None)
    )
    assert iou(named, unnamed) > 0.85


def test_free_finds_a_boxed_thing():
    found = pgma.load("free").prompt(Target(examples=[Example(LEFT, box=BOX)]))(LEFT).mask()
    assert found[BOX[1] : BOX[3], BOX[0] : BOX[2]].sum() > 0.85 * found.sum() > 40_000


def test_clip_agrees_with_open_clip(fast):
    import open_clip

    with fast.autocast():
        clip = fast.backbones["text"].running()
    mean, std = (torch.tensor(each)[:, None, None] for each in clip.normalisation)
    image = torch.from_numpy(np.ascontiguousarray(LEFT[:224, :224])).permute(2, 0, 1)[None] / 255
    on_device = {"device": clip.device}
    image, mean, std = (each.to(**on_device) for each in (image, mean, std))
    with torch.no_grad():
        whole = clip.net.encode_image(((image - mean) / std).to(clip.dtype))
        tokens = open_clip.tokenize([each.format("dog") for each in TEMPLATES]).to(**on_device)
        text = clip.net.encode_text(tokens, normalize=True).mean(dim=0)
    assert torch.cosine_similarity(whole, clip(image, ["global"])["global"].flatten(1)) > 0.99
    assert torch.cosine_similarity(text, clip.embed_text(["dog"])[0], dim=0) > 0.99


@pytest.mark.parametrize("name", sorted(set(READY) - {"free"}))
def test_shipped_weights_are_small_and_say_what_they_learnt_from(name):
    # PGMA-Net's 2.7 million weights take two bytes each.
    assert (SHIPPED / f"{name}.safetensors").stat().st_size < (6e6 if name == "pgma-rn50" else 5e6)
    assert "dog" in pgma.load(name).trained_on[0]["classes"]


@pytest.mark.parametrize(("name", "floor"), [("base", 89), ("fast", 85), ("free", 72)])
def test_a_shipped_model_keeps_its_score_on_a_few_real_episodes(name, floor, shared):
    episodes = pgma.data.pascal5i(shared / "VOC2012", "val_void").only(
        ["bus", "cow", "dog", "sofa"]
    )
    assert pgma.evaluate(pgma.load(name), episodes, episodes=2, progress=False).miou > floor


def test_large_has_the_decoder_of_base():
    assert same_weights(pgma.load("large").decoder, pgma.load("base").decoder)


def test_sam_mends_a_rough_outline():
    truth = np.hypot(*np.mgrid[-100:100, -150:150]) < 50
    picture = pgma.data.Picture(np.where(truth[..., None], RED, 128).astype(np.uint8))
    rough = torch.tensor(np.roll(truth, (6, 6), (0, 1)) * 4.0 - 2, dtype=torch.float32)
    found = resize(redraw(pgma.load("large"), picture, rough), truth.shape) > 0
    assert iou(found.numpy(), truth) > 0.95 > 0.85 > iou(rough.numpy() > 0, truth)


def test_one_example_is_fitted_on_only_far_from_everyday_photos(fast):
    def fitted(image):
        mask = np.zeros(image.shape[:2], bool)
        mask[100:250, 100:300] = True
        return fast.prompt(Target(examples=[Example(image, mask)]), progress=False).fitted

    assert fitted(data.chelsea()) is None
    assert fitted(data.immunohistochemistry()).plan.strengths == [0.6]
