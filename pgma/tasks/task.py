"""A task: which pairs to build, and what to read from a target."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pgma.errors import PgmaError, unknown_name
from pgma.registry import TASKS
from pgma.tasks.inputs import Inputs, Kind
from pgma.tasks.pair import Pair, PairLike

type Examples = Literal["none", "image", "box", "mask"]
READINGS: dict[Examples, str] = {
    "none": "no examples",
    "image": "bare examples",
    "box": "examples with boxes",
    "mask": "examples with masks",
}
_KINDS = {"image": Kind.BARE, "box": Kind.BOX, "mask": Kind.MASK}


@dataclass(frozen=True, init=False)
class Task:
    """An immutable list of pairs. A model computes exactly those that a target has inputs for.

    Apart from them, `examples` is the most that the task reads from an example, so that under
    "box" a mask is reduced to its boxes, and `text` says whether it reads the name.
    """

    name: str
    pairs: tuple[Pair, ...]
    examples: Examples
    text: bool

    def __init__(
        self,
        name: str,
        pairs: Iterable[PairLike],
        *,
        examples: Examples = "mask",
        text: bool = True,
    ) -> None:
        if examples not in READINGS:
            raise unknown_name("kind of example", examples, READINGS)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "pairs", tuple(dict.fromkeys(map(Pair.of, pairs))))
        object.__setattr__(self, "examples", examples)
        object.__setattr__(self, "text", text)

    @staticmethod
    def of(task: Task | str) -> Task:
        """A task, from itself or its registered name."""
        return task if isinstance(task, Task) else TASKS.build(task_key(task))

    def register(self) -> Task:
        """File this task under its name, for the command line and `task="name"`."""
        key = task_key(self.name)
        if key in TASKS.module_dict and Task.of(key) != self:
            raise PgmaError(f"The task name {self.name!r} is taken: use `renamed` first.")
        TASKS.register_module(key, force=True, module=lambda: self)
        return self

    def to_data(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON data."""
        return vars(self) | {"pairs": [pair.to_data() for pair in self.pairs]}

    # What it reads

    @property
    def kind(self) -> Kind | None:
        """The most that it reads from an example, or None if it reads no example."""
        return _KINDS.get(self.examples)

    def reads(self, has: Inputs) -> Inputs:
        """As much of a target's inputs as this task reads."""
        kinds = () if self.kind is None else (max(kind, self.kind) for kind in has.kinds)
        return Inputs(has.text and self.text, frozenset(kinds))

    def reading(self, *, examples: Examples | None = None, text: bool | None = None) -> Task:
        """The same pairs, reading something else."""
        text = self.text if text is None else text
        return Task(self.name, self.pairs, examples=examples or self.examples, text=text)

    # What it builds

    def with_pairs(self, pairs: Iterable[PairLike], name: str | None = None) -> Task:
        """A task that reads what this one does, and builds other pairs."""
        return Task(name or self.name, pairs, examples=self.examples, text=self.text)

    def renamed(self, name: str) -> Task:
        return self.with_pairs(self.pairs, name)

    def add(self, *pairs: PairLike) -> Task:
        """This task with more pairs: `FSS.add("ridge", ("ridge", "self"))`."""
        return self.with_pairs([*self.pairs, *pairs], f"{self.name}+")

    def drop(self, *pairs: PairLike) -> Task:
        """This task without some of its pairs."""
        dropped = [Pair.of(pair) for pair in pairs]
        for pair in dropped:
            if pair not in self.pairs:
                raise unknown_name(f"pair of {self.name}", str(pair), map(str, self.pairs))
        return self.with_pairs([x for x in self.pairs if x not in dropped], f"{self.name}-")

    def __or__(self, other: Task) -> Task:
        """The pairs of both tasks, reading as much as either does."""
        examples = max(self.examples, other.examples, key=list(READINGS).index)
        name, text = f"{self.name}|{other.name}", self.text or other.text
        return Task(name, self.pairs + other.pairs, examples=examples, text=text)

    def __iter__(self) -> Iterator[Pair]:
        return iter(self.pairs)

    def __len__(self) -> int:
        return len(self.pairs)

    def __str__(self) -> str:
        rows = [("prior", "affinity", "unit")]
        rows += [(str(p.prior), str(p.affinity or "-"), str(p.unit or "")) for p in self.pairs]
        left, middle = (max(len(row[column]) for row in rows) for column in (0, 1))
        any_unit = any(pair.unit for pair in self.pairs)
        lines = [f"  {a:{left}}  {b:{middle}}  {c * any_unit}".rstrip() for a, b, c in rows]
        reads = READINGS[self.examples] + ", no text" * (not self.text)
        return "\n".join([f"{self.name} ({reads})", *lines])


def task_key(name: str) -> str:
    """A task's name as the registry has it."""
    return name.lower().replace("-", "_")
