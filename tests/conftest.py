from pathlib import Path

import pytest
import tiny

from pgma.cli import main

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
def cli(capsys):
    """Runs the command in this process, and gives its exit status, output and errors."""

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(each) for each in arguments])
        return exit.value.code, *capsys.readouterr()

    return run
