import json

import numpy as np
import pytest

import pgma
from pgma.data import pascal5i, read_labelled
from pgma.data.episodes import scoring_episodes
from pgma.engine.perturbations import grow
from pgma.engine.report import Outcome, Report


def test_scores_sum_over_episodes_and_ignore_void():
    def outcome(name, found, truth):
        return Outcome.measure(name, "", (), np.array(found, bool), np.array(truth, np.uint8))

    report = Report(
        [
            outcome("a", [1, 1, 0, 1], [1, 0, 0, 255]),
            outcome("a", [1, 1, 1, 0], [1, 1, 1, 0]),
            outcome("b", [0, 0, 1, 0], [1, 0, 1, 0]),
        ],
        {"a": 0, "b": 1},
        {},
    )
    assert report.classes == {"a": 80, "b": 50}
    assert report.miou == 65
    assert report.folds[0]["fb_iou"] == pytest.approx((80 + 200 / 3) / 2)
    assert report.interval == (50, 75)


def test_episodes_are_seeded_and_never_support_themselves(hues):
    data = read_labelled(hues)
    one, many = scoring_episodes(data, 1, seed=0), scoring_episodes(data, 50, seed=0)
    assert len({(each.query, each.name) for each in one}) == len(one) == 48
    assert one == scoring_episodes(data, 1, seed=0) != scoring_episodes(data, 1, seed=1)
    for few, all_others in zip(one, many, strict=True):
        assert set(all_others.supports) == set(data.by_class[few.name]) - {few.query}
        assert few.supports == all_others.supports[:1]
    assert len(set(scoring_episodes(data, 1, seed=0, count=100))) > 48
    assert all(e.name not in e.query.classes for e in scoring_episodes(data, 1, 0, absent=True))


def test_eval_states_its_protocol(cli, finder_file, hues, tmp_path):
    options = ["--model", finder_file, "--shots", 2, "--seed", 3, "--best-examples"]
    code, output, _ = cli("eval", hues, *options, "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert code == 0
    assert f"mIoU {report['miou']:.1f}" in output
    assert "Best examples of hue 0" in output
    assert report["interval"][0] <= report["miou"] <= report["interval"][1]
    assert report["miou"] > 50
    stated = {"shots": 2, "seed": 3, "episodes": 48, "protocol": "strict", "classes_trained_on": []}
    assert report["protocol"].items() >= stated.items()


def test_ways_absence_and_damage(finder, hues):
    def score(**options):
        return pgma.evaluate(finder, hues, episodes=12, **options)

    assert len(score(ways=2).outcomes) == 24
    assert 0 <= score(absent=True).false_alarms < 100
    clean = score().miou
    assert score(grow_masks=25).miou < clean
    assert score(noise=150).miou < clean


def test_episodes_can_have_negative_examples(finder, hues, monkeypatch):
    targets, prompt = [], finder.prompt

    def spy(given, **options):
        targets.extend(given)
        return prompt(targets[-1], **options)

    monkeypatch.setattr(finder, "prompt", spy)
    report = pgma.evaluate(finder, hues, episodes=3, negatives=1, zoom=1)
    assert [[each.negative for each in x.examples] for x in targets] == [[False, True]] * 3
    assert "zoom: 1" in str(report)


def test_erosion_never_empties_a_mask():
    mask = np.zeros((20, 20), bool)
    mask[5:10, 5:10] = True
    assert [grow(mask, pixels).sum() for pixels in (-50, -1, 1)] == [1, 9, 45]


def test_both_pascal_protocols(shared):
    strict = pascal5i(shared / "VOC2012")
    void = pascal5i(shared / "VOC2012", "val_void", masks="SegmentationClassVoid")
    assert [len(scoring_episodes(each, 1, 0)) for each in (strict, void)] == [1868, 337]
