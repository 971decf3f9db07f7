"""Equation 10: each episode trains one task, and the decoder sees zeros for the other channels."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pgma.engine.batches import Offer
from pgma.errors import PgmaError
from pgma.models import Model
from pgma.models.plan import Plan
from pgma.tasks import EVERYTHING, Inputs, Kind, Task

# The share of episodes for each, in the PGMA-Net authors' code.
CHANNEL_DROP = {"fss": 0.5, "zss": 0.13, "coseg": 0.13, "random": 0.24}


@dataclass(frozen=True)
class Choice:
    """A task as it applies to an episode: what it reads, and its plan."""

    name: str
    has: Inputs
    plan: Plan


class ChannelDrop:
    """Draws tasks by their `weights`. Beside registered tasks, "unnamed" is `fss` with no text,
    and "random" a random half of its pairs. `impossible` names those that the model cannot run.
    """

    def __init__(self, model: Model, weights: Mapping[str, float]) -> None:
        self.model = model
        # Each channel's pair by its number, which is far quicker to compare.
        self._pairs = [model.recipe.pairs.index(channel.pair) for channel in model.channels]
        fss = model.tasks["fss"]
        own = {"unnamed": fss.reading(text=False), "random": fss}
        asked = {x: own[x] if x in own else model.task_for(x) for x in weights if weights[x] > 0}
        self.tasks = {n: x for n, x in asked.items() if model.find_plan(x, x.reads(EVERYTHING))}
        self.impossible = [name for name in asked if name not in self.tasks]
        self.weights = {name: weights[name] for name in self.tasks}
        if not self.tasks:
            raise PgmaError(
                f"{model.name} has no pair for {' or '.join(asked) or 'any task'}: choose other "
                f"`tasks`, or a model with a backbone that reads text."
            )

    @property
    def commonest(self) -> Task:
        return self.tasks[max(self.weights, key=self.weights.__getitem__)]

    def choices(self, offer: Offer) -> list[Choice]:
        """The tasks that an episode can fairly be posed as."""
        found = []
        for name, task in self.tasks.items():
            has = task.reads(offer.has)
            # Without the mask or its box, only a true name says what is wanted.
            hidden = Kind.MASK in offer.has.kinds and has.kinds <= {Kind.BARE}
            unclear = hidden and (offer.misnamed or not has.text)
            # An example that lacks the target shows that by its mask alone.
            misread = offer.has_negative and has.kinds - {Kind.MASK}
            if not unclear and not misread and (plan := self.model.find_plan(task, has)):
                found.append(Choice(name, has, plan))
        return found

    def draw(self, choices: Sequence[Choice], rng: random.Random) -> Choice:
        if not choices:
            raise PgmaError(
                f"An episode suits none of the tasks {', '.join(self.tasks)}: give its class a "
                f"name and its examples masks, or add 'fss' to `tasks`."
            )
        return rng.choices(choices, [self.weights[each.name] for each in choices])[0]

    def kept(self, choice: Choice, rng: random.Random) -> list[bool]:
        """Whether an episode keeps each of the model's channels."""
        slots = zip(self._pairs, choice.plan.channels, strict=True)
        pairs = list(dict.fromkeys(pair for pair, node in slots if node))
        if choice.name == "random":
            pairs = [pair for pair in pairs if rng.random() < 0.5] or [rng.choice(pairs)]
        return [pair in pairs for pair in self._pairs]
