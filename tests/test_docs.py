"""The docs' code and the examples run, on tiny backbones."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import tiny

from pgma import registry
from pgma.engine.settings import Settings
from pgma.models.backbones import Backbones

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels, labels = tiny.scene(0)
    for name, array in {"rex.jpg": pixels, "rex.png": labels, "park.jpg": tiny.scene(1)[0]}.items():
        tiny.save(array, tmp_path / name)
    tiny.labelled_folder(tmp_path / "labelled", classes=3, images=4)
    shutil.copytree("labelled/images", "photos")

    start, settings = Backbones.__init__, Settings.of
    brief = {"steps": 2, "batch_size": 2, "validations": 1, "pool": 4}

    def small(self, specs):
        specs = {role: tiny.backbone(spec) for role, spec in specs.items()}
        if specs["visual"]["type"] == "dinov2":
            # The shipped decoders read this backbone at its real width.
            specs["visual"] |= {"size": 84, "config": {"mlp_ratio": 0.1}}
        start(self, specs)

    monkeypatch.setattr(Backbones, "__init__", small)
    monkeypatch.setattr(Settings, "of", lambda defaults, given: settings(defaults, given | brief))
    for kind in (registry.PRIORS, registry.AFFINITIES, registry.TASKS, registry.LOSSES):
        kind.names()
        monkeypatch.setattr(kind, "_module_dict", dict(kind.module_dict))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if CODE.search(p.read_text())], ids=lambda p: p.name
)
def test_page(page):
    scope = {"__name__": "page"}
    exec("\n".join(CODE.findall(page.read_text())), scope)
    assert "pgma" in scope


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("custom_prior", "<Result 741 x 500"),
        ("custom_affinity", "<Result 451 x 300: cat"),
        ("new_task", "mask x cross  self"),
        ("n_way", "giraffe  score"),
        ("generalised", "item_7"),
        ("train_composed", "classes trained on: none"),
        ("own_loop", "step 2: loss"),
        ("second_backbone", "texture x self"),
        ("protoformer_with_text", "text(features=text.attended)"),
    ],
)
def test_example(script, printed, monkeypatch, capsys):
    monkeypatch.setattr(
        sys, "argv", [script, "labelled", *["labelled"] * (script == "second_backbone"), "2"]
    )
    runpy.run_path(str(ROOT / "examples" / f"{script}.py"), run_name="__main__")
    assert printed in capsys.readouterr().out


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\(((?!https?:)[^)#]+)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name} links to {link}"
