import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

from pgma import PgmaError, Target
from pgma.data import Picture
from pgma.export import export, export_prompt
from pgma.maps import resize
from pgma.predict.encoder import Encoder
from pgma.predict.querying import run_prompts

NO_RUNTIME = "onnxruntime has no build for this Python"
QUERY = tiny.scene(9)[0]


def run_exported(path, prompt=None):
    onnxruntime = pytest.importorskip("onnxruntime", reason=NO_RUNTIME)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    inputs = dict(np.load(prompt)) if prompt else {}
    for each in session.get_inputs():
        if each.name.startswith("image_"):
            square = Image.fromarray(QUERY).resize(each.shape[1:3], Image.Resampling.BICUBIC)
            inputs[each.name] = np.asarray(square)[None]
    logits, score = session.run(None, inputs)
    restored = Image.fromarray(logits[0]).resize(QUERY.shape[1::-1], Image.Resampling.BILINEAR)
    return np.asarray(restored), score


@pytest.mark.parametrize("name", ["base", "pgma-rn50", "protoformer-rn50"])
def test_one_export_serves_new_prompts(name, tmp_path):
    model = tiny.brief(name)
    export(model.prompt(Target("red", [tiny.example()])), tmp_path / "model.onnx")
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    for shots in (1, 4, 15, 40) if name == "base" else (1, 4):
        other = model.prompt(Target("ball", [tiny.example(seed + 1) for seed in range(shots)]))
        export_prompt(other, tmp_path / "prompt.npz")
        logits, score = run_exported(tmp_path / "model.onnx", tmp_path / "prompt.npz")
        assert score == pytest.approx(other(QUERY).scores, abs=2e-3)
        # A result's probabilities are scaled down when the target seems absent, so ask the model.
        (encoding,) = other.encodings
        ((own, _),) = run_prompts(
            Encoder(model), [Picture(QUERY)], [(encoding.plan, encoding.whole)]
        )
        expected = resize(own[0], QUERY.shape[:2]).numpy()
        assert np.ptp(expected) > 0.1
        assert np.allclose(logits, expected, atol=0.02)


def test_export_with_the_prompt_built_in(cli, finder, tmp_path):
    segmenter = finder.prompt(Target("red", [tiny.example()]))
    segmenter.save(tmp_path / "red.pgma")
    assert (
        cli("export", tmp_path / "red.onnx", "--prompt", tmp_path / "red.pgma", "--built-in")[0]
        == 0
    )
    assert tiny.iou(run_exported(tmp_path / "red.onnx")[0] > 0, segmenter(QUERY).mask()) >= 0.99
    with pytest.raises(PgmaError, match="zoom=1"):
        export(finder.prompt(segmenter.targets, zoom=2), tmp_path / "zoomed.onnx")


def test_a_name_that_is_ignored_exports_as_no_name(tmp_path):
    model = tiny.model("base", least_name_recall=0.5)
    with pytest.warns(UserWarning, match="does not describe"):
        export_prompt(model.prompt(Target("defect_3", [tiny.example()])), tmp_path / "a.npz")
    export_prompt(model.prompt(Target(None, [tiny.example()])), tmp_path / "b.npz")
    np.testing.assert_equal(*(dict(np.load(tmp_path / name)) for name in ("a.npz", "b.npz")))


def test_the_example_runs_without_torch(finder, tmp_path):
    pytest.importorskip("onnxruntime", reason=NO_RUNTIME)
    segmenter = finder.prompt(Target("red", [tiny.example()]))
    export(segmenter, tmp_path / "model.onnx")
    export_prompt(segmenter, tmp_path / "prompt.npz")
    tiny.save(QUERY, tmp_path / "photo.png")
    script = Path(__file__).parents[1] / "examples" / "run_onnx.py"
    no_torch = f"import sys, runpy; sys.modules['torch'] = None; runpy.run_path({str(script)!r})"
    files = ["model.onnx", "photo.png", "mask.png", "prompt.npz"]
    subprocess.run([sys.executable, "-c", no_torch, *files], cwd=tmp_path, check=True)
    assert tiny.iou(np.asarray(Image.open(tmp_path / "mask.png")), segmenter(QUERY).mask()) >= 0.99
