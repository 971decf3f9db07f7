"""Files saved by every released format version still open, whole. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny

import pgma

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
