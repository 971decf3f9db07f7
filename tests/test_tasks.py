import dataclasses

import pytest

from pgma import PgmaError
from pgma.tasks import BBOX, COSEG, CROSS_DOMAIN, FSS, ZSS, Inputs, Kind, Pair, Task


def test_presets_are_immutable_values():
    assert Task.of("cross-domain") == CROSS_DOMAIN
    assert len({ZSS, FSS, BBOX, COSEG, CROSS_DOMAIN, Task.of("FSS")}) == 5
    with pytest.raises(dataclasses.FrozenInstanceError):
        FSS.pairs = ()


def test_tasks_compose():
    more = ZSS.add("ridge", ("ridge", "self"), "text")
    assert more.pairs == (*ZSS.pairs, Pair("ridge"), Pair("ridge", "self"))
    assert more.drop("ridge", ("ridge", "self")).pairs == ZSS.pairs
    joined = more | FSS
    assert set(joined) == set(more) | set(FSS)
    assert joined.examples == "mask"
    assert len(ZSS) == 2


def test_a_task_prints_as_a_table():
    assert str(ZSS).splitlines() == [
        "zss (no examples)",
        "  prior  affinity",
        "  text   -",
        "  text   self",
    ]


def test_a_task_survives_json():
    chained = Pair(Pair("mask", "cross", {"type": "gau", "temperature": 0.1}), "self")
    task = FSS.add(chained, {"type": "ridge", "layers": ["block6"]})
    assert Task(**task.to_data()) == task


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        (("mask", "self"), "impossible: the prior lies on the support"),
        (("text", "cross"), "impossible: the prior lies on the query"),
        ((("mask", "cross"), "cross"), "impossible"),
        ("mask", "needs an affinity"),
        (("text", "slef"), "did you mean self"),
    ],
)
def test_a_bad_pair_is_refused_when_composed(pair, message):
    with pytest.raises(PgmaError, match=message):
        FSS.add(pair)


def test_dropping_a_missing_pair_names_the_near_ones():
    with pytest.raises(PgmaError, match="did you mean text x self"):
        ZSS.drop(("text", "high_order_self"))


@pytest.mark.parametrize("name", ["cross-domain", "Cross_Domain", "FSS"])
def test_no_spelling_of_a_presets_name_replaces_it(name):
    with pytest.raises(PgmaError, match="is taken"):
        Task(name, ["ridge"]).register()
    assert (Task.of("cross_domain"), Task.of("fss")) == (CROSS_DOMAIN, FSS)


def test_what_a_task_reads_is_apart_from_its_pairs():
    boxed = FSS.reading(examples="box", text=False)
    assert boxed.pairs == FSS.pairs
    has = Inputs(True, frozenset([Kind.MASK, Kind.BARE]))
    assert boxed.reads(has) == Inputs(False, frozenset([Kind.BOX, Kind.BARE]))
    assert ZSS.reads(has) == Inputs(True)
