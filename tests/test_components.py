"""Every registered component keeps its contract, so that registering one is enough to test it."""

import inspect

import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pgma import PgmaError, registry, testing
from pgma.affinities import CrossAffinity
from pgma.assemble import GAU
from pgma.backbones import TextBackbone
from pgma.decoders.regions import find_borders
from pgma.maps import masked_mean, unit_vectors
from pgma.needs import Mask, Query
from pgma.priors import Prior, PriorMask, PrototypePrior, TextCosinePrior, VisualPrior
from pgma.priors.prior_mask import marked_vectors

KINDS = [registry.PRIORS, registry.AFFINITIES, registry.ASSEMBLERS, registry.DECODERS]
LAYER_OPTIONS = {
    "stages": ["first", "second"],
    "details": ["second"],
    "features": ["first", "second"],
    "regions": "first",
    "guide": "second",
}
OUTLINING = {"borders": ["first", "second"], "outlines": "first", "dropout": 0.1}


@pytest.mark.parametrize(("kind", "name"), [(k, name) for k in KINDS for name in k.names()])
def test_contract(kind, name):
    parameters = inspect.signature(kind.find(name)).parameters
    needed = [key for key, each in parameters.items() if each.default is each.empty]
    options = {key: LAYER_OPTIONS[key] for key in needed if key in LAYER_OPTIONS}
    testing.check(name, cases=8 if kind is registry.DECODERS else 25, **options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gau", {"joint": True, "temperature": 0.07, "minmax": False}),
        ("cross", {"masked": True}),
        ("guided_text", {"detailed": True}),
        ("ridge", {"unit": False, "balance": 1.0}),
        ("regional", {"regions": "first", "guide": "second", "cases": 8} | OUTLINING),
    ],
)
def test_contract_with_options(name, options):
    testing.check(name, **options)


@pytest.mark.parametrize(
    ("forward", "contract"),
    [
        (lambda query, mask: query[:, :1], r"\[0, 1\]"),
        (lambda query, mask: query[:, 0].sigmoid(), "shape must be"),
        (lambda query, mask: mask.sum(1, keepdim=True) / mask.sum(1, keepdim=True), "finite"),
        (lambda query, mask: mask[:, :1], "order of the examples"),
        (lambda query, mask: (query[:, :1] - query.mean(0)[:1]).sigmoid(), "rest of its batch"),
        (lambda query, mask: query[:, :1].reshape(-1, 1, 7, 7).sigmoid(), "any grid"),
    ],
)
def test_check_says_which_contract_broke(forward, contract, monkeypatch):
    members = {"needs": (Query("first"), Mask("first")), "forward": staticmethod(forward)}
    monkeypatch.setitem(registry.PRIORS.module_dict, "broken", type("Broken", (Prior,), members))
    with pytest.raises(testing.ContractError, match=contract):
        testing.check("broken")


@pytest.mark.parametrize("name", registry.BACKBONES.names())
@settings(max_examples=2, derandomize=True, deadline=None, database=None)
@given(rows=st.integers(1, 2), columns=st.integers(1, 2))
def test_backbones_give_the_shapes_they_declare(name, rows, columns):
    backbone = registry.BACKBONES.build(tiny.backbone(name))
    images = torch.rand(2, 3, 224 * rows, 224 * columns)
    features = backbone(images, backbone.layers)
    for layer, (channels, stride) in backbone.layers.items():
        grid = (1, 1) if layer == "global" else (224 * rows // stride, 224 * columns // stride)
        assert features[layer].shape == (2, channels, *grid)
        assert features[layer].isfinite().all()
    last = backbone.default_layers[-1]
    assert torch.allclose(backbone(images[1:], [last])[last], features[last][1:], atol=1e-4)
    assert not any(each.requires_grad for each in backbone.parameters())
    if isinstance(backbone, TextBackbone):
        text = backbone.embed_text(["a dog", "a far longer name than that"])
        assert text.shape == (2, backbone.layers["values"].channels)
        assert torch.allclose(text[:1], backbone.embed_text(["a dog"]), atol=1e-5)


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 999), sides=st.tuples(*[st.integers(2, 6)] * 4), count=st.integers(1, 4))
def test_fused_gau_is_equation_8(seed, sides, count):
    torch.manual_seed(seed)
    h, w, hs, ws = sides
    affinity, priors = torch.randn(1, h, w, 1, hs, ws), torch.rand(1, 1, count, hs, ws)
    fused = GAU()(affinity, priors)
    for index in range(count):
        plain = affinity.reshape(h * w, hs * ws).softmax(dim=1) @ priors[0, 0, index].flatten()
        plain = (plain - plain.min()) / (plain.max() - plain.min() + 1e-8)
        assert torch.allclose(fused[0, index].flatten(), plain, atol=1e-4)


def test_text_cosine_is_equations_1_and_2():
    features, text = torch.randn(1, 8, 3, 4), torch.nn.functional.normalize(torch.randn(1, 8))
    plain = torch.cosine_similarity(features, text[..., None, None], dim=1)
    plain = (plain - plain.min()) / (plain.max() - plain.min() + 1e-8)
    assert torch.allclose(TextCosinePrior()(features, text)[:, 0], plain, atol=1e-5)


def test_prior_mask_equals_the_visual_prior():
    query, support = unit_vectors(torch.rand(2, 8, 5, 4)), torch.rand(2, 3, 8, 4, 6)
    mask = (torch.rand(2, 3, 4, 6) > 0.6).float()
    plain = VisualPrior(layer="x")(CrossAffinity(layer="x")(query, unit_vectors(support)), mask)
    quick = PriorMask(layer="x")(query, marked_vectors(support, mask), mask)
    assert torch.allclose(plain, quick, atol=1e-4)


def test_borders_lie_where_neighbours_differ():
    features = torch.zeros(1, 2, 3, 4)
    features[:, 0, :, :2] = features[:, 1, :, 2:] = 1
    ((down, across),) = find_borders(features)
    assert not down.any()
    assert across.tolist() == [[0, 1, 1, 0]] * 3


def test_components_are_plain_modules_with_gradients():
    query = torch.randn(1, 8, 5, 5, requires_grad=True)
    support = torch.randn(1, 2, 8, 4, 4, requires_grad=True)
    mask = torch.rand(1, 2, 4, 4)
    affinity = CrossAffinity(layer="mine")(unit_vectors(query), unit_vectors(support))
    prior = PrototypePrior(layer="mine")(unit_vectors(query), masked_mean(support, mask))
    (GAU()(affinity, mask[:, :, None]) + prior).square().sum().backward()
    assert query.grad.abs().sum() > 0
    assert support.grad.abs().sum() > 0


def test_registry_errors():
    with pytest.raises(PgmaError, match="did you mean prototype"):
        registry.PRIORS.build("protoype")
    with pytest.raises(PgmaError, match=r"'temprature'.*it takes temperature"):
        registry.ASSEMBLERS.build({"type": "gau", "temprature": 1})
    with pytest.raises(PgmaError, match=r"must subclass pgma\.priors\.Prior"):
        registry.PRIORS.register("linear")(torch.nn.Linear)
    with pytest.raises(PgmaError, match="is taken"):
        registry.PRIORS.register("mask")(type("Mine", (Prior,), {"__module__": __name__}))
    with pytest.raises(PgmaError, match=r"Unknown backbone 'os\.system'"):
        registry.BACKBONES.build({"type": "os.system", "command": "true"})
