"""Frozen backbones through OpenVINO. They are tiny, with weights in a file so that they convert."""

import copy
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from safetensors.torch import save_file

import pgma
from pgma import PgmaError
from pgma.backbones import ClipVit, DinoV2, ResNet, kept, runtime

SIDE, LAYERS = 28, ["block1", "global"]
IMAGES = torch.rand(3, 3, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
DINO = {"size": SIDE, "config": {"embed_dim": 16, "num_heads": 1, "depth": 2, "init_values": 1.0}}
TEXT = {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1}
VISION = {"image_size": 14, "layers": 2, "width": 16, "head_width": 16, "patch_size": 7}
CLIP = {"size": SIDE, "config": {"embed_dim": 8, "text_cfg": TEXT, "vision_cfg": VISION}}
RESNET = {"size": SIDE, "name": "resnet10t.c3_in1k", "config": {"channels": [4, 4, 8, 8]}}


def with_weights(kind, options, path, scale=1):
    state = kind(**options, weights="random").build().state_dict()
    save_file({name: (scale * each).contiguous() for name, each in state.items()}, path)
    return {**options, "weights": str(path)}


def refuse(*_, **__):
    raise AssertionError("this was not meant to run")


def on_torch(options, images=IMAGES, kind=DinoV2, layers=LAYERS):
    return kind(**options).load()(images, layers)


def agree(found, expected, tolerance=1e-4):
    pairs = [(found[name].float(), each) for name, each in expected.items()]
    return all(a.shape == b.shape and (a - b).norm() <= tolerance * b.norm() for a, b in pairs)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """A DINOv2's options, and a cache folder in which it has been converted."""
    root = tmp_path_factory.mktemp("runtime")
    options = with_weights(DinoV2, DINO, root / "dino.safetensors")
    with pytest.MonkeyPatch.context() as patch, torch.inference_mode():
        patch.delenv("PGMA_RUNTIME", raising=False)
        patch.setattr(kept, "folder", lambda: root / "cache")
        DinoV2(**options)(IMAGES, LAYERS)
    return options, root / "cache"


@pytest.fixture(autouse=True)
def cache(first_run, tmp_path, monkeypatch):
    monkeypatch.delenv("PGMA_RUNTIME", raising=False)
    monkeypatch.setattr(kept, "folder", lambda: tmp_path / "cache")
    return shutil.copytree(first_run[1], tmp_path / "cache")


@pytest.fixture
def dino(first_run):
    return first_run[0]


@pytest.mark.filterwarnings("error:.*stays on torch")
@pytest.mark.parametrize(("kind", "options"), [(DinoV2, DINO), (ClipVit, CLIP), (ResNet, RESNET)])
def test_a_later_run_builds_no_network_and_agrees_with_torch(kind, options, tmp_path, monkeypatch):
    options = with_weights(kind, options, tmp_path / "weights.safetensors")
    layers = list(kind(**options).layers)
    expected = on_torch(options, IMAGES, kind, layers)
    first = kind(**options)(IMAGES, layers)
    assert agree(first, expected)

    monkeypatch.setattr(kind, "build", refuse)
    backbone = kind(**options)
    for asked in (layers[:1], layers):
        found = backbone(IMAGES[1:2], asked)
        assert list(found) == asked
        assert all(torch.equal(found[name], first[name][1:2]) for name in asked)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = backbone(IMAGES, layers)
    assert {each.dtype for each in rounded.values()} == {torch.bfloat16}
    assert agree(rounded, expected, 0.05)


def test_a_later_run_embeds_a_name_without_the_text_tower(tmp_path, monkeypatch):
    options = with_weights(ClipVit, CLIP, path := tmp_path / "clip.safetensors")
    first = ClipVit(**options).embed_text(["dog"])
    with monkeypatch.context() as patch:
        patch.setattr(ClipVit, "build", refuse)
        assert torch.equal(ClipVit(**options).embed_text(["dog"]), first)
    with_weights(ClipVit, CLIP, path)
    assert not torch.allclose(ClipVit(**options).embed_text(["dog"]), first)


def test_new_weights_under_the_old_name_and_a_new_size_are_converted_anew(tmp_path):
    for scale in (1, 2):
        options = with_weights(DinoV2, DINO, tmp_path / "dino.safetensors", scale)
        backbone = DinoV2(**options)
        assert agree(backbone(IMAGES, LAYERS), on_torch(options))
    backbone.size, larger = 2 * SIDE, IMAGES.repeat(1, 1, 2, 2)
    assert agree(backbone(larger, LAYERS), on_torch(options, larger))


@pytest.mark.parametrize(
    "damage", [lambda x: x[:50], lambda x: x[:-9] + bytes([x[-9] ^ 1]) + x[-8:]]
)
def test_damaged_files_are_made_again(damage, dino, cache, monkeypatch):
    for path in cache.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    expected = on_torch(dino)
    assert agree(DinoV2(**dino)(IMAGES, LAYERS), expected)
    monkeypatch.setattr(DinoV2, "build", refuse)
    assert agree(DinoV2(**dino)(IMAGES, LAYERS), expected)


def test_threads_share_one_conversion_even_with_nowhere_to_keep_it(dino, tmp_path, monkeypatch):
    (tmp_path / "home").touch()
    monkeypatch.setattr(kept, "folder", lambda: tmp_path / "home" / "cache")
    expected, backbone = on_torch(dino), DinoV2(**dino)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda image: backbone(image[None], LAYERS)["block1"], IMAGES))
    assert agree({"block1": torch.cat(found)}, {"block1": expected["block1"]})
    monkeypatch.setattr(DinoV2, "extract", refuse)
    assert agree(backbone(IMAGES, LAYERS), expected)


def test_files_that_no_run_reads_are_removed(dino, cache):
    (cache / "stale").touch()
    for path in cache.iterdir():
        os.utime(path, (0, 0))
    DinoV2(**dino)(IMAGES, LAYERS)
    before = set(cache.iterdir())
    kept.forget_unused()
    assert before - set(cache.iterdir()) == {cache / "stale"}


def test_a_wrong_conversion_stays_on_torch(dino, cache, monkeypatch):
    shutil.rmtree(cache)
    monkeypatch.setattr(runtime, "TOLERANCE", -1)
    with pytest.warns(UserWarning, match="stays on torch.*came out differently"):
        assert agree(DinoV2(**dino)(IMAGES, LAYERS), on_torch(dino), 0)


def test_what_only_torch_can_do_stays_on_torch(dino, monkeypatch):
    class Doubled(DinoV2):
        def extract(self, images, layers):
            return {name: 2 * each for name, each in super().extract(images, layers).items()}

    backbone, expected = DinoV2(**dino), on_torch(dino)
    backbone(IMAGES, LAYERS)
    monkeypatch.setattr(runtime.Converted, "__call__", refuse)
    assert agree(Doubled(**dino)(IMAGES, LAYERS), {name: 2 * x for name, x in expected.items()})
    assert backbone(IMAGES[..., :14], LAYERS)["block1"].shape == (3, 16, 2, 1)
    assert backbone(IMAGES.clone().requires_grad_(), LAYERS)["block1"].requires_grad
    mapped = torch.vmap(lambda image: backbone(image[None], LAYERS)["block1"][0])(IMAGES)
    assert mapped == pytest.approx(expected["block1"], abs=1e-4)
    assert agree(torch.compile(backbone, backend="eager")(IMAGES, LAYERS), expected)
    assert copy.deepcopy(backbone).double()(IMAGES, LAYERS)["block1"].dtype == torch.float64
    assert copy.deepcopy(backbone).requires_grad_()(IMAGES, LAYERS)["block1"].requires_grad
    monkeypatch.setenv("PGMA_RUNTIME", "torch")
    assert agree(backbone(IMAGES, LAYERS), expected)
    monkeypatch.setenv("PGMA_RUNTIME", "pytorch")
    with pytest.raises(PgmaError, match="did you mean torch"):
        backbone(IMAGES, LAYERS)


def test_a_model_trains_extends_and_pickles_with_no_torch_backbone(dino, monkeypatch):
    monkeypatch.setattr(DinoV2, "build", refuse)
    decoder = {"type": "hierarchical", "stages": ["block2"], "details": [], "widths": [8, 8, 8]}
    model = pgma.compose(
        pgma.tasks.Task("mine", ["nearest"]),
        backbones={"visual": {"type": "dinov2", **dino}},
        decoder=decoder,
        layers=["block2"],
        device="cpu",
        precision="fp32",
    )
    episode = torch.rand(2, 3, 40, 50), torch.rand(2, 1, 3, 30, 30), torch.ones(2, 1, 30, 30)
    logits = model(*episode).logits
    logits.sum().backward()
    larger = model.extend({"type": "ridge", "layers": ["block1"]})
    assert larger.backbones.read == {"visual": {"block1", "block2"}}
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), larger):
        assert torch.allclose(other(*episode).logits, logits, atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_worker_goes_on_without_its_parents_threads(dino):
    backbone = DinoV2(**dino)
    expected = backbone(IMAGES, LAYERS)
    loader = torch.utils.data.DataLoader(
        IMAGES,
        batch_size=3,
        collate_fn=lambda images: backbone(torch.stack(images), LAYERS),
        num_workers=1,
        multiprocessing_context=multiprocessing.get_context("fork"),
        timeout=60,
    )
    assert agree(next(iter(loader)), expected)


WATCHED = """
import os, sys

def watch(event, _):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request"):
        print(event, file=sys.stderr)
        os._exit(1)

sys.addaudithook(watch)
import torch
from pgma.backbones import runtime

class Net(torch.nn.Module):
    def forward(self, image):
        return {"twice": 2 * image}

assert "openvino" not in sys.modules
runtime.converted("net", "net", 8, Net)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cache folder is Linux's")
def test_converting_sends_nothing_and_writes_only_to_the_cache(tmp_path):
    # None of this environment is passed on, since OpenVINO is silent wherever it sees a CI.
    (home := tmp_path / "home").mkdir()
    environment = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", WATCHED], env=environment, cwd=home, check=True)
    written = {path.parent for path in home.rglob("*") if path.is_file()}
    # mmengine imports YAPF, which caches its grammar.
    assert {x for x in written if "YAPF" not in x.parts} == {home / ".cache/pgma/backbones"}
