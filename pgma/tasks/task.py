"""A task: which pairs to build, and what to read from the examples."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pgma.errors import PgmaError, unknown_name
from pgma.registry import TASKS
from pgma.tasks.pair import Pair, PairLike

Reading = Literal["none", "image", "box", "mask"]
READINGS: dict[Reading, str] = {
    "none": "no examples",
    "image": "bare examples",
    "box": "examples with boxes",
    "mask": "examples with masks",
}


@dataclass(frozen=True, init=False)
class Task:
    """An immutable list of pairs.

    `examples` is the most that the task reads from an example: under "box" a mask is reduced to
    its boxes. A model runs exactly a task's pairs, unless `exact` is false, as in the presets:
    then it runs every pair of its own that those examples and the name allow.
    """

    name: str
    pairs: tuple[Pair, ...]
    examples: Reading
    exact: bool

    def __init__(
        self,
        name: str,
        pairs: Iterable[PairLike],
        *,
        examples: Reading = "mask",
        exact: bool = True,
    ) -> None:
        if examples not in READINGS:
            raise unknown_name("kind of example", examples, READINGS)
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "pairs", tuple(dict.fromkeys(map(Pair.of, pairs))))
        object.__setattr__(self, "examples", examples)
        object.__setattr__(self, "exact", exact)
        if not self.pairs:
            raise PgmaError(f"The task {name!r} has no pairs: give it at least one.")

    @staticmethod
    def of(task: "Task | str") -> "Task":
        """A task, from itself or its registered name."""
        return task if isinstance(task, Task) else TASKS.build(task.lower().replace("-", "_"))

    def register(self) -> "Task":
        """File this task under its name, for the command line and `task="name"`."""

        def this_task() -> Task:
            return self

        if self.name.lower() in TASKS.module_dict and Task.of(self.name) != self:
            raise PgmaError(f"The task name {self.name!r} is taken: use `renamed` first.")
        TASKS.register_module(self.name.lower().replace("-", "_"), force=True, module=this_task)
        return self

    def to_data(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON data."""
        pairs = [pair.to_data() for pair in self.pairs]
        return {"name": self.name, "pairs": pairs, "examples": self.examples, "exact": self.exact}

    def renamed(self, name: str) -> "Task":
        return Task(name, self.pairs, examples=self.examples, exact=self.exact)

    def add(self, *pairs: PairLike) -> "Task":
        """This task with more pairs: `FSS.add("ridge", ("ridge", "self"))`."""
        return Task(f"{self.name}+", [*self.pairs, *pairs], examples=self.examples)

    def drop(self, *pairs: PairLike) -> "Task":
        """This task without some of its pairs."""
        dropped = [Pair.of(pair) for pair in pairs]
        for pair in dropped:
            if pair not in self.pairs:
                raise unknown_name(f"pair of {self.name}", str(pair), map(str, self.pairs))
        kept = [pair for pair in self.pairs if pair not in dropped]
        return Task(f"{self.name}-", kept, examples=self.examples)

    def __or__(self, other: "Task") -> "Task":
        """The pairs of both tasks, reading as much from the examples as either does."""
        examples = max(self.examples, other.examples, key=list(READINGS).index)
        return Task(f"{self.name}|{other.name}", self.pairs + other.pairs, examples=examples)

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
        return "\n".join([f"{self.name} ({READINGS[self.examples]})", *lines])
