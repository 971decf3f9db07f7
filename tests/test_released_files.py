"""Files saved by every released format version still open, whole. Never regenerate them."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny

import pgma
from pgma.data import read_labelled
from pgma.models.encoder import digest
from pgma.models.factory import SHIPPED_BEFORE
from pgma.models.recipes import RECIPES, first_design

VERSIONS = sorted((Path(__file__).parent / "released").iterdir())
QUERY = tiny.scene(9)[0]


@pytest.mark.parametrize("folder", VERSIONS, ids=lambda folder: folder.name)
def test_model_prompt_and_run(folder, hues, tmp_path):
    model = pgma.load(folder / "model.safetensors", "cpu", "fp32")
    expected = np.load(folder / "expected.npy")
    segmenter = pgma.Segmenter.load(folder / "prompt.pgma", device="cpu", precision="fp32")
    for each in (segmenter, model.prompt(segmenter.targets, assume_present=True)):
        assert np.allclose(each(QUERY).probabilities[0, ::6, ::6], expected, atol=0.01)

    # The run was cut short at step 20, on its way to that model.
    run = shutil.copytree(folder / "run", tmp_path / "run")
    untrained = pgma.Model(model.recipe).place("cpu", "fp32")
    resumed = pgma.train(untrained, hues, run, **model.trained_on[0]["settings"])
    result = resumed.prompt(segmenter.targets, assume_present=True)(QUERY)
    assert np.abs(result.probabilities[0, ::6, ::6] - expected).mean() < 0.01


@pytest.mark.parametrize("name", SHIPPED_BEFORE)
def test_a_run_begun_from_earlier_shipped_weights_resumes(name, hues, tmp_path):
    options = {"steps": 1, "batch_size": 1, "pool": 1, "shots": 1, "hold_out": 0}
    labels = dataclasses.replace(read_labelled(hues), texts={f"hue {i}": None for i in range(8)})
    old = pgma.Model(dataclasses.replace(first_design(RECIPES[name]), named_caution=3.0)).place()
    old.trained_on = [{"classes": ["an earlier run"]}]
    pgma.train(old, labels, tmp_path, **options)
    record = json.loads((tmp_path / "run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"model": SHIPPED_BEFORE[name][0]}))
    resumed = pgma.train(pgma.load(name), labels, tmp_path, **options)
    assert (resumed.fingerprint(), resumed.trained_on) == (old.fingerprint(), old.trained_on)
    with pytest.raises(pgma.PgmaError, match="another model"):
        pgma.train(resumed, labels, tmp_path, **options)


def test_a_run_begun_from_an_extended_earlier_model_resumes(hues, tmp_path):
    options = {"steps": 1, "batch_size": 1, "pool": 1, "shots": 1, "hold_out": 0}
    labels = dataclasses.replace(read_labelled(hues), texts={f"hue {i}": None for i in range(8)})
    today, old = pgma.load("fast"), pgma.Model(first_design(RECIPES["fast"])).place()
    old.trained_on = today.trained_on
    old = pgma.train(old.extend("visual"), labels, tmp_path, **options)
    resumed = pgma.train(today.extend("visual"), labels, tmp_path, **options)
    assert resumed.fingerprint() == old.fingerprint()
    with pytest.raises(pgma.PgmaError, match="another model"):
        pgma.train(today.extend("prior_mask"), labels, tmp_path, **options)


def test_recipes_have_the_digests_that_released_runs_hold():
    assert digest(first_design(RECIPES["base"]).to_data()) == "1915a8e6231e4dfd"
    assert digest(first_design(RECIPES["fast"]).to_data()) == "956c4c503fe77619"
