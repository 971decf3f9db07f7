"""Plug-ins, explanations and ablations."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from PIL import Image

import pgma
from pgma import Target

PLUGIN = """
from pgma.needs import Query
from pgma.priors import Prior
from pgma.registry import PRIORS

@PRIORS.register("redness")
class Redness(Prior):
    needs = (Query("local"),)

    def forward(self, local):
        return local[:, 1:2].clamp(0, 1)
"""
USER = """
import sys, multiprocessing, pgma
from pgma.cli import main
from pgma.tasks import Task

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    decoder = dict(type="hierarchical", stages=["local"], details=[], widths=[4, 4, 4])
    backbones = dict(visual=dict(type="pixels", size=32))
    model = pgma.compose(Task("mine", ["redness", "ridge"]), backbones=backbones, decoder=decoder)
    pgma.train(model, sys.argv[1], "run", steps=2, workers=1, hold_out=0, validations=1)
    main(["segment", sys.argv[1] + "/images/0.png", "--examples", sys.argv[1], "--model", "run"])
"""


def test_an_installed_plugin_works_everywhere_and_is_named_when_missing(hues, tmp_path):
    site = tmp_path / "site"
    (info := site / "their_plugin-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: their-plugin\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[pgma.plugins]\ntheirs = their_plugin\n")
    (site / "their_plugin.py").write_text(PLUGIN)
    (tmp_path / "user.py").write_text(USER)
    paths = os.pathsep.join([str(site), str(Path(pgma.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": paths}
    subprocess.run([sys.executable, "user.py", hues], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "results" / "0.png").exists()
    with pytest.raises(pgma.PgmaError, match="plug-in their_plugin"):
        pgma.load(tmp_path / "run")


def test_a_plugin_file_reaches_the_command_line(cli, tmp_path, monkeypatch):
    (tmp_path / "my_priors.py").write_text(PLUGIN)
    monkeypatch.setattr(
        pgma.registry.PRIORS, "_module_dict", dict(pgma.registry.PRIORS.module_dict)
    )
    assert "redness" in cli("list", "priors", "--plugin", tmp_path / "my_priors.py")[1]


def test_explain_shows_every_prior_and_channel(free):
    segmenter = free.prompt("sky", Target("$red$", [tiny.example(0), tiny.example(1)]))
    explanation = pgma.explain(segmenter, tiny.scene(2)[0], "$red$")
    assert list(explanation.channels) == [each.name for each in free.channels]
    assert explanation.priors["mask @ block12"].shape == (2, 1, 12, 12)
    assert "guided_text @ block12" in explanation.priors
    assert explanation.result._repr_png_().startswith(b"\x89PNG")


def test_explain_from_the_command_line(cli, finder_file, hues, tmp_path):
    photo = hues / "images" / "0.png"
    command = ["explain", photo, "--examples", hues, "--model", finder_file, "--out"]
    assert cli(*command, tmp_path / "why.png")[0] == 0
    assert Image.open(tmp_path / "why.png").width > 1000
    assert "not an explanation" in cli(*command, photo)[2]


def test_ablation_finds_the_pair_that_matters(finder, hues):
    ablation = pgma.ablate(finder.extend("shape"), hues, episodes=8)
    useful, useless = ablation.without
    assert useful.startswith("ridge")
    assert ablation.without[useful] < 30 < ablation.without[useless]
    assert "shape" in str(ablation)
    assert ablation.draw().width > 500
