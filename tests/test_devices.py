import contextlib

import pytest
import tiny
import torch

import pgma
from pgma import PgmaError, hardware, processes
from pgma.predict.encoder import Encoder

NAMES = ["base", "pgma-rn50", "protoformer-rn50"]


def prompt(model):
    return model.prompt(pgma.Target("red", [tiny.example()]), assume_present=True, zoom=1)


@pytest.mark.parametrize("name", NAMES)
def test_a_query_never_waits_for_the_device(name, monkeypatch):
    # The meta device holds no numbers, so reading one back, or mixing in a CPU tensor, raises.
    model = tiny.model(name)
    (encoding,) = prompt(model).encodings
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    values = Encoder(model.place("meta", "fp32")).query_inputs(
        [encoding.plan], [pgma.data.Picture(tiny.scene(1)[0])]
    )
    values |= zip(encoding.plan.prompt_nodes, [x.to("meta") for x in encoding.whole], strict=True)
    assert model.run(encoding.plan, values).logits.is_meta


def test_a_query_compiles_with_no_graph_break():
    torch.compiler.reset()
    model, query, graphs = tiny.model("protoformer-rn50"), tiny.scene(1)[0], []
    segmenter = prompt(model)
    plain = segmenter(query).probabilities

    def backend(graph, _):
        graphs.append(graph)
        return graph

    model.compile(backend=backend, fullgraph=True)
    assert segmenter(query).probabilities == pytest.approx(plain, abs=1e-5)
    segmenter(tiny.scene(2)[0])
    assert len(graphs) == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", NAMES)
def test_cuda_agrees_with_the_cpu(name):
    query = tiny.scene(1)[0]
    on_cpu = prompt(tiny.model(name))(query).probabilities
    model = tiny.model(name).place("cuda", "fp32")
    assert prompt(model)(query).probabilities == pytest.approx(on_cpu, abs=0.02)
    compiled = prompt(model.compile())
    for _ in range(3):
        assert compiled(query).probabilities == pytest.approx(on_cpu, abs=0.02)


def test_bf16_gives_the_shipped_decoder_the_gradients_of_fp32():
    model = tiny.model("base")
    channels = [torch.rand(4, each.width, 32, 32) for each in model.channels]
    extras = [torch.rand(4, width, 32, 32) for width in (59, 6, 6, 24, 6)]
    # A new head is zero, and would hide the edge stage's gradients.
    torch.nn.init.normal_(model.decoder.fine_head.weight, std=0.1)

    def gradients(precision):
        logits, _ = model.place("cpu", precision).decode(channels, extras)
        weights = [each.near.weight for each in model.decoder.rounds]
        weights += model.decoder.outliner.parameters()
        return torch.autograd.grad(logits.square().mean(), weights)

    for rounded, exact in zip(gradients("bf16"), gradients("fp32"), strict=True):
        assert (rounded - exact).norm() < 0.2 * exact.norm()


@pytest.fixture
def accelerator(monkeypatch):
    """Makes torch report four devices of a kind."""

    def pretend(kind):
        monkeypatch.setattr(
            torch.accelerator, "current_accelerator", lambda **_: torch.device(kind)
        )
        monkeypatch.setattr(torch.accelerator, "device_count", lambda: 4)
        monkeypatch.setattr(torch, "empty", lambda *_, **__: None)

    return pretend


def test_each_process_gets_its_own_gpu_unless_one_is_named(accelerator, monkeypatch):
    accelerator("mps")
    assert str(hardware.choose_device(None)) == "mps"
    accelerator("cuda")
    monkeypatch.setenv("LOCAL_RANK", "2")
    chosen = [str(hardware.choose_device(each)) for each in (None, "cuda", "cuda:1", "cpu")]
    assert chosen == ["cuda:2", "cuda:2", "cuda:1", "cpu"]


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "cpu:gloo,cuda:nccl"), (False, "gloo")])
def test_nccl_is_used_only_where_torch_has_it(has_nccl, backend, accelerator, monkeypatch):
    accelerator("cuda")
    chosen = []
    for name, value in {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "2", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    monkeypatch.setattr(torch.distributed, "init_process_group", chosen.append)
    processes.join()
    assert chosen == [torch.device("cuda:1"), backend]


@pytest.mark.parametrize(("gigabytes", "batch"), [(0.25, 1), (4, 8), (16, 32), (80, 64)])
def test_the_batch_follows_the_gpus_size(gigabytes, batch, monkeypatch):
    monkeypatch.setattr(hardware, "gpu_memory", lambda _: int(gigabytes * 2**30))
    assert hardware.batch_size(torch.device("cuda")) == batch


def test_the_cache_takes_a_quarter_of_the_gpu(monkeypatch):
    monkeypatch.setattr("pgma.predict.cache.gpu_memory", lambda _: 4 * 800)
    cache = pgma.FeatureCache()
    for image in "abc":
        cache.put("backbone", image, {"layer": torch.zeros(100)})
    assert [bool(cache.get("backbone", image, ["layer"])) for image in "abc"] == [False, True, True]


@pytest.mark.parametrize("zoom", [1, 2])
def test_running_out_of_memory_halves_the_batch(zoom):
    model, room = tiny.colour_finder(), 1
    queries = [tiny.scene(seed)[0] for seed in range(5)]
    segmenter = model.prompt(pgma.Target("red", [tiny.example()]), zoom=zoom)
    expected = [each.labels for each in segmenter.map(queries)]

    def limit(_, arguments):
        if len(arguments[0][0]) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    model.decoder.register_forward_pre_hook(limit)
    assert all((a.labels == b).all() for a, b in zip(segmenter.map(queries), expected, strict=True))
    room = 0
    with pytest.raises(PgmaError, match="too little memory"):
        segmenter(queries[0])
