"""PGMA-Net's equations 1 to 13, each against values that are worked out by hand or by loops."""

import math
import random

import pytest
import tiny
import torch
import torch.nn.functional as F

from pgma.affinities import CrossAffinity, HighOrderCrossAffinity, HighOrderSelfAffinity
from pgma.affinities.cross import masked_vectors
from pgma.affinities.self import SelfAffinity
from pgma.assemble import GAU
from pgma.data.datasets import TrainingEpisodes
from pgma.decoders import Decoded
from pgma.engine.learner import Learner
from pgma.engine.stacked import collate_episodes
from pgma.maps import unit_vectors
from pgma.priors import TextCosinePrior, VisualPrior
from pgma.tasks import Pair


def row_of(*vectors):
    """(1, C, 1, positions) features."""
    return torch.tensor(vectors, dtype=torch.float32).T[None, :, None]


QUERY = row_of((3, 4), (0, 2), (1, 0))
SUPPORT, MASK = row_of((4, 3), (0, 5), (7, 7))[None], torch.tensor([[[[1.0, 1, 0]]]])


def test_1_and_2_are_the_stretched_cosine_with_the_text():
    # The cosines are 0.96, 0.6 and 0.8.
    prior = TextCosinePrior()(QUERY, torch.tensor([[0.8, 0.6]]))
    assert prior.flatten().tolist() == pytest.approx([1, 0, 0.2 / 0.36], abs=1e-5)


def test_3_and_4_are_cosines_with_the_masked_support_whose_peak_is_the_visual_prior():
    cross = CrossAffinity(layer="x", masked=True)(
        unit_vectors(QUERY), masked_vectors(SUPPORT, MASK)
    )
    assert cross.flatten().tolist() == pytest.approx([0.96, 0.8, 0, 0.6, 1, 0, 0.8, 0, 0])
    assert VisualPrior(layer="x")(cross, MASK).flatten().tolist() == pytest.approx([0.8, 1, 0])


def test_5_is_the_cosines_within_an_image():
    within = SelfAffinity(layer="x")(unit_vectors(QUERY))
    assert within.flatten().tolist() == pytest.approx([1, 0.8, 0.6, 0.8, 1, 0, 0.6, 0, 1])
    # Between the grid's left half, its right half, and a corner that is masked out.
    support, mask = torch.zeros(1, 1, 2, 12, 12), torch.ones(1, 1, 12, 12)
    support[..., :6], support[..., 6:] = SUPPORT[..., :1], SUPPORT[..., 1:2]
    mask[..., -1, -1] = 0
    within = HighOrderCrossAffinity(layer="x").needs[1].function(support, mask)
    assert within[0, 0, 0, [1, 6, -1]].tolist() == pytest.approx([1, 0.6, 0])


def as_written(affinity, queries, keys):
    """sigmoid(FFN(LN(MHA(QUERY, KEY, VALUE)))), a head at a time."""
    (block,) = affinity.blocks
    key, value = block.key_value(keys).chunk(2, dim=1)
    heads = zip(*(x.chunk(8, dim=1) for x in (block.query(queries), key, value)), strict=True)
    attended = torch.cat([(q @ k.T / math.sqrt(18)).softmax(dim=1) @ v for q, k, v in heads], dim=1)
    return block.feed(F.layer_norm(block.merge(attended), (144,))).sigmoid()


def test_6_and_7_as_the_paper_writes_them():
    torch.manual_seed(0)
    # The paper's cross-affinity has a row for each support position, and ours a column.
    a_ss, a_sq, a_qq = 20 * torch.randn(3, 144, 144)
    options = {"layer": "x", "blocks": 1, "residual": False, "by_query": False}
    six, seven = HighOrderCrossAffinity(**options), HighOrderSelfAffinity(**options)
    high_sq = as_written(six, a_ss, a_sq.T)
    assert torch.allclose(
        six(a_sq.T[None, None], a_ss[None, None]).view(144, 144), high_sq.T, atol=1e-4
    )
    high_qq = seven(high_sq.T[None, None], a_qq[None, None]).view(144, 144)
    assert torch.allclose(high_qq, as_written(seven, high_sq, a_qq).T, atol=1e-4)
    # Attention ignores the order of its keys, so equation 6 cannot say where the query's target is.
    shuffled = six(a_sq.T[None, None, torch.randperm(144)], a_ss[None, None])
    assert torch.allclose(shuffled.view(144, 144), high_sq.T, atol=1e-4)


def test_8_carries_a_prior_by_the_softmax_over_its_source():
    affinity = torch.tensor([[3.0, 1], [1, 1], [1, 4]]).log().view(1, 1, 3, 1, 1, 2)
    prior = torch.tensor([1.0, 0.5]).view(1, 1, 1, 1, 2)
    assert GAU(minmax=False)(affinity, prior).flatten().tolist() == pytest.approx(
        [0.875, 0.75, 0.6]
    )
    assert GAU()(affinity, prior).flatten().tolist() == pytest.approx([1, 0.15 / 0.275, 0])


def test_9_has_the_ten_channels():
    channels = tiny.brief("pgma-rn50").channels
    carried = [
        (prior, order + affinity)
        for affinity, priors in {"self": "text prototype", "cross": "mask support_text"}.items()
        for prior in priors.split()
        for order in ("", "high_order_")
    ]
    own = [each.pair for each in channels if each.layer in ("stage4.3", None)]
    assert len(own) == 10
    assert set(own) == set(map(Pair.of, ["text", "prototype", *carried]))


def test_10_multiplies_each_channel_by_zero_or_one(hues):
    model = tiny.brief("pgma-rn50")
    batch = collate_episodes(list(TrainingEpisodes(hues, length=2, augment=False)))["episodes"]
    random.seed(0)
    (whole,), (half,) = (Learner(model, tasks={x: 1}).assemble(batch) for x in ("fss", "random"))
    factors = set()
    for own, kept in zip(whole.channels, half.channels, strict=True):
        for maps, left in zip(own, 0 * own if kept is None else kept, strict=True):
            factors.add(factor := bool(left.any()))
            assert torch.equal(left, maps * factor)
    assert factors == {False, True}


def test_11_to_13_weigh_dice_and_cross_entropy_equally():
    output = Decoded.from_logits(torch.tensor([[[0.8, 0.4]]]).logit())
    target, valid = torch.tensor([[[1.0, 0]]]), torch.ones(1, 1, 2)
    terms = Learner(tiny.learner()).terms
    dice, entropy = 1 - 2 * 0.8 / (1 + 0.64 + 0.16), -(math.log(0.8) + math.log(0.6)) / 2
    assert {name: weight * float(term(output, target, valid)) for name, weight, term in terms} == (
        pytest.approx({"loss_dice": dice / 2, "loss_cross_entropy": entropy / 2}, abs=1e-4)
    )
