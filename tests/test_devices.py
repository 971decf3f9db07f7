import contextlib

import pytest
import tiny
import torch

import pgma

NAMES = ["base", "pgma-rn50", "protoformer-rn50"]


def prompt(model):
    return model.prompt(pgma.Target("red", [tiny.example()]), assume_present=True, zoom=1)


@pytest.mark.parametrize("name", NAMES)
def test_a_query_never_waits_for_the_device(name, monkeypatch):
    # The meta device holds no numbers, so reading one back, or mixing in a CPU tensor, raises.
    model = tiny.model(name)
    (encoding,) = prompt(model).encodings
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    model.place("meta", "fp32")
    query = pgma.data.Picture(tiny.scene(1)[0])
    values = model.query_inputs([encoding.plan], [query])
    values |= zip(encoding.plan.prompt_nodes, [x.to("meta") for x in encoding.whole], strict=True)
    assert model(encoding.plan, values).logits.is_meta


def test_a_query_compiles_with_no_graph_break():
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
