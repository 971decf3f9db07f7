"""The five standard tasks."""

from pgma.tasks.pair import PairLike
from pgma.tasks.task import Task

_TEXT: list[PairLike] = ["text", ("text", "self")]
_EXAMPLES: list[PairLike] = [
    "visual",
    ("visual", "self"),
    ("mask", "cross"),
    ("support_text", "cross"),
]
_FAR_FROM_HOME: list[PairLike] = ["ridge", ("ridge", "self")]

ZSS = Task("zss", _TEXT, examples="none", exact=False).register()
FSS = Task("fss", [*_TEXT, *_EXAMPLES], exact=False).register()
BBOX = Task("bbox", FSS.pairs, examples="box", exact=False).register()
COSEG = Task("coseg", FSS.pairs, examples="image", exact=False).register()
CROSS_DOMAIN = Task("cross_domain", [*FSS.pairs, *_FAR_FROM_HOME], exact=False).register()
