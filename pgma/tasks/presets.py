"""The five standard tasks."""

from pgma.tasks.pair import PairLike
from pgma.tasks.task import Task


class Preset(Task):
    """Given to a model, a preset means that model's own task of its name, in `model.tasks`.

    The pairs that it lists itself are the plainest for the job, to compose new tasks from.
    """


_TEXT: list[PairLike] = ["text", ("text", "self")]
_EXAMPLES: list[PairLike] = [
    "visual",
    ("visual", "self"),
    ("mask", "cross"),
    ("support_text", "cross"),
]

ZSS = Preset("zss", _TEXT, examples="none").register()
FSS = Preset("fss", [*_TEXT, *_EXAMPLES]).register()
BBOX = Preset("bbox", FSS.pairs, examples="box").register()
COSEG = Preset("coseg", FSS.pairs, examples="image").register()
CROSS_DOMAIN = Preset("cross_domain", [*FSS.pairs, "ridge", ("ridge", "self")]).register()
PRESETS = {task.name: task for task in (FSS, ZSS, BBOX, COSEG, CROSS_DOMAIN)}
