"""Every recipe is an ordinary torch module."""

import contextlib
import copy
import pickle

import numpy as np
import pytest
import tiny
import torch

import pgma
from pgma import PgmaError
from pgma.models import RECIPES


def episode(batch=2, shots=2):
    scenes = [tiny.scene(seed) for seed in range(batch * (shots + 1))]
    images, masks = (torch.from_numpy(np.stack(each)) for each in zip(*scenes, strict=True))
    images, masks = (x.unflatten(0, (batch, -1)) for x in (images.movedim(-1, 1) / 255, masks == 1))
    return images[:, 0], images[:, 1:], masks[:, 1:]


TENSORS = episode()


def logits(model, dtype=torch.float32):
    query, support, masks = episode(1, 1)
    with torch.no_grad():
        return model(query.to(dtype), support.to(dtype), masks, text="red").logits


# On tensors, large is base.
@pytest.fixture(scope="module", params=[name for name in RECIPES if name != "large"])
def original(request):
    return tiny.brief(request.param)


@pytest.fixture
def model(original):
    logits(original)
    return copy.deepcopy(original)


def test_it_takes_tensors_and_has_gradients(model):
    query, support, masks = TENSORS
    query = query.clone().requires_grad_()
    out = model.train()(query, support, masks, text=["red", "ball"], task="fss")
    assert (out.logits.shape, out.presence.shape) == ((2, 90, 120), (2,))
    (out.logits.square().mean() + out.presence.sum()).backward()
    assert query.grad.abs().sum() > 0
    assert model.learns == any(x.grad is not None and x.grad.any() for x in model.parameters())
    assert not any(each.requires_grad for each in model.backbones.parameters())


def test_copies_and_files_give_the_same_logits(model, tmp_path):
    expected, names = logits(model), set(model.state_dict())
    model.save(tmp_path / "model.safetensors")
    loaded = pgma.load(tmp_path / "model.safetensors", "cpu", "fp32")
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), loaded):
        assert torch.equal(logits(other), expected)
        assert set(other.state_dict()) == names
        assert other.tasks == model.tasks
        assert not {id(each) for each in other.modules()} & {id(each) for each in model.modules()}


def test_it_moves_and_casts_with_its_backbones(model, monkeypatch):
    expected = logits(model)
    assert model.to("cpu", non_blocking=True).cpu().to(memory_format=torch.channels_last) is model
    wide = logits(model.to(torch.zeros(1, dtype=torch.float64)), torch.float64)
    assert wide.dtype == torch.float64
    assert torch.allclose(wide.float(), expected, atol=0.02)
    assert {each.dtype for each in model.backbones.parameters()} <= {torch.float64}
    for dtype in (torch.float16, torch.bfloat16):
        rounded = logits(model.to(dtype=dtype), dtype)
        assert (rounded.sigmoid() - expected.sigmoid()).abs().mean() < 0.1

    # The meta device holds no numbers, so reading one back, or mixing in a CPU tensor, raises.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    model.to("meta", torch.float32)
    assert all(each.is_meta for each in [*model.parameters(), *model.buffers()])
    if "prior_mask" not in str(model.task):  # It counts the marked positions.
        assert model(*(each.to("meta") for each in TENSORS)).logits.is_meta


def test_backbones_can_be_unfrozen_trained_and_saved(model, tmp_path):
    before = logits(model)
    model.backbones.requires_grad_(True)
    assert torch.allclose(logits(model), before, atol=0.02)
    visual = [each for each in model.backbones["visual"].parameters() if each.ndim == 4]
    model(*episode(1, 1), text="red").logits.square().mean().backward()
    assert visual[0].grad.any()
    with torch.no_grad():
        visual[0] -= 0.05 * visual[0].grad.sign()
    model.save(file := tmp_path / "tuned.safetensors")
    loaded = pgma.load(file, "cpu", "fp32")
    assert torch.allclose(logits(loaded), logits(model), atol=0.02)
    assert not torch.allclose(logits(loaded), before, atol=1e-4)
    assert torch.equal(next(x for x in loaded.parameters() if x.ndim == 4), visual[0])
    assert sum("backbones" in name for name in pgma.storage.models.read_model(file)[1]) == 1


def test_it_runs_under_distributed_data_parallel(model, tmp_path):
    model.backbones["visual"].requires_grad_(True)
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = torch.nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        for task in ("fss", "bbox"):
            wrapped(*episode(1, 1), text="red", task=task).logits.mean().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert next(model.backbones["visual"].parameters()).grad.any()
    assert [role for role, each in model.backbones.items() if each.has_net] == ["visual"]


# Tracing is slow, so each family is compiled on one task.
@pytest.mark.parametrize(
    ("name", "task"), [("base", "zss"), ("pgma-rn50", "zss"), ("protoformer-rn50", "fss")]
)
def test_torch_compile_gives_the_same_logits(name, task):
    torch.compiler.reset()
    model, graphs = tiny.brief(name), []
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph)
    with torch.no_grad():
        own, plain = (each(*TENSORS, text="red", task=task).logits for each in (compiled, model))
    assert torch.allclose(own, plain, atol=1e-4)
    assert graphs


@pytest.mark.parametrize("task", ["fss", "zss", "bbox", "coseg"])
def test_forward_agrees_with_prompting(task):
    model, (pixels, _) = tiny.model("free"), tiny.scene(0)
    target = pgma.Target("red", [tiny.example(1)])
    prompted = model.prompt(target, task=task, assume_present=True)(pixels).probabilities
    direct = model(*episode(1, 1), text="red", task=task).logits.sigmoid().numpy()
    assert np.abs(direct - prompted).mean() < 0.02


def test_what_is_left_out_chooses_the_task():
    model, (query, support, masks) = tiny.model("base"), TENSORS
    for task, given in {"zss": (query,), "coseg": (query, support)}.items():
        asked = model(query, support, masks, text="red", task=task)
        assert torch.equal(model(*given, text="red").logits, asked.logits)


def test_clip_loads_only_for_text():
    model = tiny.model("base")
    model(*TENSORS)
    model.prompt(
        pgma.Target(examples=[tiny.example()]),
        pgma.Target("bare", [pgma.Example(tiny.scene(1)[0])], None),
    )
    text = model.backbones["text"]
    assert not text.has_net
    assert not text.frozen().has_net


def test_prompting_a_model_in_training_mode_predicts_as_in_eval_mode():
    model, target = tiny.model("protoformer-rn50"), pgma.Target(examples=[tiny.example()])
    expected = model.prompt(target)(tiny.scene(1)[0]).probabilities
    assert np.array_equal(model.train().prompt(target)(tiny.scene(1)[0]).probabilities, expected)
    assert model.decoder.training


def test_a_cache_never_serves_features_of_other_backbone_weights():
    model, cache, query = tiny.model("free"), pgma.FeatureCache(), tiny.scene(1)[0]

    def found(**options):
        return model.prompt(pgma.Target(examples=[tiny.example()]), **options)(query).probabilities

    before = found(cache=cache)
    for _ in range(2):
        weight = model.backbones["visual"].net.patch_embed.proj.weight
        weight += 0.1 * torch.randn_like(weight)
        assert np.allclose(found(cache=cache), found(), atol=1e-4)
    assert not np.allclose(found(cache=cache), before, atol=1e-2)


QUERY, SUPPORT, MASKS = TENSORS


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ((QUERY[0],), "red", r"\(B, 3, H, W\)"),
        ((QUERY * 255,), "red", r"in \[0, 1\]"),
        (((QUERY - 0.45) / 0.22,), "red", "not normalised"),
        ((QUERY, SUPPORT[:, 0]), None, r"give \(2, K, 3, H, W\)"),
        ((QUERY, SUPPORT, MASKS[:, 0]), None, "The masks are"),
        ((QUERY, SUPPORT, MASKS * 255), None, "no void"),
        ((QUERY, None, MASKS), "red", "no support"),
        ((QUERY,), ["red"], "a list of 2"),
        ((QUERY,), None, "give it a name"),
    ],
)
def test_bad_arguments_are_named(free, arguments, text, message):
    with pytest.raises(PgmaError, match=message):
        free(*arguments, text=text)
