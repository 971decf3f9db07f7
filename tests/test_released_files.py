"""Files saved by every released format version still open, whole. Never regenerate them."""

import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from mmengine.hooks import Hook
from safetensors.torch import load_file

import pgma
from pgma.storage.checkpoints import read_checkpoint
from pgma.tasks import BBOX

V1 = Path(__file__).parent / "released" / "v1"
QUERY = tiny.scene(9)[0]


def found(segmenter):
    return segmenter(QUERY).probabilities[0, ::6, ::6]


def test_a_model_and_its_prompt(tmp_path):
    model = pgma.load(V1 / "model.safetensors", "cpu", "fp32")
    segmenter = pgma.Segmenter.load(V1 / "prompt.pgma", device="cpu", precision="fp32")
    for each in (segmenter, model.prompt(segmenter.targets, assume_present=True)):
        assert np.allclose(found(each), np.load(V1 / "expected.npy"), atol=0.01)


def test_biases_weights_by_name_shared_options_and_tasks(tmp_path):
    pgma.load(V1 / "later" / "model.safetensors").save(tmp_path / "again.safetensors")
    again = pgma.load(tmp_path / "again.safetensors", "cpu", "fp32")
    assert (again.recipe.presence_bias, again.recipe.logit_bias) == (-0.7, 0.5)
    for name, expected in zip(
        ["preset", "composed"], np.load(V1 / "later/expected.npy"), strict=True
    ):
        for model in (None, again):
            segmenter = pgma.Segmenter.load(V1 / f"later/{name}.pgma", model, precision="fp32")
            assert np.allclose(found(segmenter), expected, atol=1e-3)
        assert (segmenter.task == BBOX) == (name == "preset")


def test_a_decoder_that_added_its_stages_still_does(tmp_path):
    pgma.load(V1 / "stages" / "model.safetensors").save(tmp_path / "again.safetensors")
    model = pgma.load(tmp_path / "again.safetensors", "cpu", "fp32")
    segmenter = model.prompt(pgma.Target("dog", [tiny.example()]), assume_present=True, fit=False)
    assert np.allclose(found(segmenter), np.load(V1 / "stages" / "expected.npy"), atol=1e-3)


def test_a_run_that_was_cut_before_it_saved_a_model_keeps_its_design(hues, tmp_path):
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    settings, old = json.loads((run / "run.json").read_text())["settings"], pgma.load(run).recipe
    (run / "model.safetensors").unlink()
    today = pgma.Model(replace(old, decoder={**old.decoder, "blocks": [1]}))
    resumed = pgma.train(today, hues, run, hooks=[first := FirstStep()], **settings)
    assert (resumed.recipe.decoder, first.step) == (old.decoder, 20)
    saved = load_file(V1 / "run" / "checkpoint.safetensors")
    assert all(torch.equal(x, saved[f"model/{name}"]) for name, x in first.weights.items())


class FirstStep(Hook):
    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if not hasattr(self, "weights"):
            self.weights = {k: x.clone() for k, x in runner.model.model.state_dict().items()}
            state = runner.optim_wrapper.state_dict()["state"]
            self.state = {f"{i}/{k}": x.clone() for i, own in state.items() for k, x in own.items()}
            self.step, self.rate = batch_idx, runner.optim_wrapper.param_groups[0]["lr"]


@pytest.mark.parametrize(("folder", "done"), [(V1 / "run", 20), (V1 / "later" / "run", 4)])
def test_a_cut_run_goes_on_with_its_weights_optimiser_and_history(folder, done, hues, tmp_path):
    run = shutil.copytree(folder, tmp_path / "run")
    settings = json.loads((run / "run.json").read_text())["settings"]
    recipe, old = pgma.load(run).recipe, read_checkpoint(run / "checkpoint.safetensors")["history"]

    def resume(*hooks, name=recipe.name, **changes):
        untrained = pgma.Model(replace(recipe, name=name, inheriting=()))
        assert pgma.train(untrained, hues, run, hooks=hooks, **settings | changes) is untrained
        return untrained

    for changes, message in [({"seed": 1}, "another seed"), ({"name": "other"}, "another model")]:
        with pytest.raises(pgma.PgmaError, match=message):
            resume(**changes)
    resumed = resume(first := FirstStep())
    held = {f"model/{k}": x for k, x in first.weights.items()}
    held |= {f"optimizer/{k}": x for k, x in first.state.items()}
    saved = load_file(folder / "checkpoint.safetensors")
    assert saved.keys() == held.keys()
    assert all(torch.equal(held[name], each) for name, each in saved.items())
    fall = (1 + math.cos(math.pi * done / settings["steps"])) / 2
    assert first.step == done
    assert first.rate == pytest.approx(
        settings["learning_rate"] * (fall if settings["schedule"] == "cosine" else 1)
    )

    history = read_checkpoint(run / "checkpoint.safetensors")["history"]
    assert len(history["losses"]) == settings["steps"]
    assert all(history[key][: len(old[key])] == old[key] for key in old)
    assert len(resumed.trained_on) == 1
    assert tiny.same_weights(resumed, resume(tiny.Kill(done)))
