"""Examples that say how their objects split, or that leave pixels unknown."""

import numpy as np
import pytest
import tiny
import torch
from PIL import Image

import pgma
from pgma.predict.encoder import Encoder
from pgma.predict.prompting import encode_target, predicting

PIXELS, LABELS = tiny.scene(0, (tiny.RED, tiny.RED))


@pytest.mark.parametrize("ids", [(1, 2), (127, 255), (300, 70_000)])
def test_ids_are_kept_as_given(ids):
    objects = np.array([0, *ids])[LABELS]
    example = pgma.Example(PIXELS, objects=objects)
    assert (example.objects == objects).all() and (example.mask == (LABELS > 0)).all()
    assert example.known is None and not example.notes
    assert example.key != pgma.Example(PIXELS, LABELS > 0).key


def test_ids_come_from_files_and_split_a_mask(tmp_path):
    file = tiny.save(LABELS.astype(np.uint16) * 1000, tmp_path / "ids.png")
    assert set(pgma.Example(PIXELS, objects=file).objects.flat) == {0, 1000, 2000}
    assert set(pgma.Example(PIXELS, LABELS, value=2, objects=file).objects.flat) == {0, 2000}
    assert (pgma.Example(PIXELS, LABELS, instances=True).objects == LABELS).all()
    assert pgma.Example(PIXELS, LABELS > 0).objects is None


def test_void_and_unstroked_pixels_are_unknown():
    voided = np.where(LABELS == 2, 255, LABELS)
    assert (pgma.Example(PIXELS, voided).known == (LABELS != 2)).all()
    strokes = pgma.Example(PIXELS, LABELS == 1, background=LABELS == 0)
    assert strokes.key == pgma.Example(PIXELS, voided).key
    assert pgma.Example(PIXELS, Image.fromarray(LABELS > 0).convert("L")).known is None


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"objects": LABELS / 3}, "whole numbers"),
        ({"objects": LABELS[:9]}, "same size"),
        ({"objects": LABELS, "box": (1, 1, 9, 9)}, "just one"),
        ({"mask": LABELS > 5, "background": LABELS > 5}, "no stroke"),
    ],
)
def test_bad_marks_are_named(marks, message):
    with pytest.raises(pgma.PgmaError, match=message):
        pgma.Example(PIXELS, **marks)


def test_a_saved_prompt_keeps_objects_and_unknown_pixels(tmp_path):
    example = pgma.Example(PIXELS, objects=LABELS * 7, background=LABELS == 0)
    voided = pgma.Example(PIXELS, np.where(LABELS == 2, 255, LABELS))
    tiny.colour_finder().prompt(pgma.Target("red", [example, voided])).save(tmp_path / "red.pgma")
    one, other = pgma.Segmenter.load(tmp_path / "red.pgma").targets[0].examples
    assert (one.objects == LABELS * 7).all() and (other.known == (LABELS != 2)).all()


def test_no_prior_reads_an_unknown_region():
    """Whatever features lie under the void, every channel is the same."""
    model = tiny.model("base")
    voided = np.where(LABELS == 1, 1, 0)
    voided[:30] = 255

    class Scrambled(Encoder):
        def prompt_inputs(self, plan, prompts):
            values = super().prompt_inputs(plan, prompts)
            for node, value in values.items():
                if isinstance(node.leaf, pgma.needs.Support) and value.shape[-1] > 1:
                    values[node] = value.clone()
                    values[node][..., : value.shape[-2] // 5, :] = self.fill
            return values

    def channels(mask, fill):
        encoder = Scrambled(model)
        encoder.fill = fill
        with predicting(model):
            target = pgma.Target("red", [pgma.Example(PIXELS, mask)])
            encoding = encode_target(encoder, target, model.task_for(None), "red", 1)
            plan = encoding.plan
            values = encoder.query_inputs([plan], [pgma.data.Picture(PIXELS)])
            values |= zip(plan.prompt_nodes, encoding.whole, strict=True)
            return model.compute(plan.channels, values)

    def differing(mask):
        both = zip(model.channels, channels(mask, 0.0), channels(mask, torch.rand(1)), strict=True)
        return {str(x.pair) for x, a, b in both if not torch.allclose(a, b, atol=1e-3)}

    # These first smooth an example's features, or take off their mean, whatever its mask says.
    exempt = {str(x) for x in model.task if "shared_" in str(x) or "centred" in str(x)}
    assert differing(voided) <= exempt
    assert len(differing(voided == 1) - exempt) > 3


@pytest.mark.parametrize("fit", [False, True])
def test_a_void_object_does_not_teach_background(fit):
    pixels, labels = tiny.scene(1, (tiny.RED,) * 4, (160, 64))
    example = pgma.Example(pixels, np.where(labels > 1, 255, labels))
    query, truth = tiny.scene(2, (tiny.RED,) * 2, (160, 64))
    found = tiny.colour_finder().prompt(pgma.Target(examples=example), fit=fit)(query).mask()
    assert tiny.iou(found, truth > 0) > 0.85
