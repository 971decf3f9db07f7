"""Compose a model and train it: python examples/train_composed.py LABELLED_FOLDER [STEPS]"""

import sys

import pgma
from pgma.tasks import Task

model = pgma.compose(
    Task("small", ["nearest", "ridge", ("mask", "cross")]),
    backbones={"visual": {"type": "dinov2", "size": 224}},
    decoder={"type": "hierarchical", "stages": ["block12"], "details": [], "widths": [16, 16, 32]},
)
data = pgma.data.read_labelled(sys.argv[1])
unseen = data.classes[::3]
steps = int(sys.argv[2]) if len(sys.argv) > 2 else 300

pgma.train(model, data, unseen=unseen, steps=steps, pool=2 * steps, tasks={"fss": 1})
print(pgma.evaluate(model, data.only(unseen)))
