import os
from collections import OrderedDict
from pathlib import Path

import pytest
import tiny
import torch

from pgma.cli import main
from pgma.models.sam import load_sam
from pgma.predict import clicks

# The tests run in two processes, which more threads would only set waiting on each other.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

SHARED = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the research-only data in ../shared/data, which is not in the project")
    return SHARED


@pytest.fixture(scope="session")
def free():
    return tiny.model("free")


@pytest.fixture(scope="session")
def finder():
    return tiny.colour_finder()


@pytest.fixture(scope="session")
def finder_file(finder, tmp_path_factory):
    finder.save(path := tmp_path_factory.mktemp("model") / "finder.safetensors")
    return path


@pytest.fixture(scope="session")
def hues(tmp_path_factory):
    return tiny.labelled_folder(tmp_path_factory.mktemp("labels") / "hues")


@pytest.fixture
def no_weights(tmp_path, monkeypatch):
    """No pretrained weights can be found, whatever this process has loaded already."""
    monkeypatch.setenv("PGMA_WEIGHTS", str(tmp_path))
    monkeypatch.setattr(clicks, "_recent", OrderedDict())
    load_sam.cache_clear()


@pytest.fixture
def cli(capsys):
    """Runs the command in this process, and gives its exit status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(each) for each in arguments])
        return exit.value.code, *capsys.readouterr()

    return run
