"""One prior, and the affinity that carries it to the query."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pgma.errors import PgmaError
from pgma.needs import Part
from pgma.registry import AFFINITIES, ASSEMBLERS, PRIORS, Spec


@dataclass(frozen=True, init=False)
class Pair:
    """`Pair("mask", "cross")`. With no affinity it is the raw prior.

    `prior` may be another pair, whose output is then carried on. `unit` replaces the model's
    assemble unit for this pair.
    """

    prior: Part | Pair
    affinity: Part | None
    unit: Part | None

    def __init__(
        self,
        prior: Spec | Part | Pair,
        affinity: Spec | Part | None = None,
        unit: Spec | Part | None = None,
    ) -> None:
        object.__setattr__(self, "prior", prior if isinstance(prior, Pair) else Part.of(prior))
        object.__setattr__(self, "affinity", None if affinity is None else Part.of(affinity))
        object.__setattr__(self, "unit", None if unit is None else Part.of(unit))
        self._check()

    def _check(self) -> None:
        side = "query" if isinstance(self.prior, Pair) else PRIORS.find(self.prior.type).side
        if self.unit:
            ASSEMBLERS.find(self.unit.type)
        if self.affinity is None:
            if side == "support":
                raise PgmaError(
                    f"The prior {self.prior} lies on the examples, so it needs an affinity to "
                    f"reach the query, such as 'cross'."
                )
            if self.unit or isinstance(self.prior, Pair):
                raise PgmaError(f"The pair {self} assembles nothing: give it an affinity.")
        elif (source := AFFINITIES.find(self.affinity.type).source) != side:
            raise PgmaError(
                f"The pair {self} is impossible: the prior lies on the {side}, but the affinity "
                f"carries priors from the {source}. Use {'self' if side == 'query' else 'cross'!r}."
            )

    @classmethod
    def of(cls, pair: PairLike) -> Pair:
        """A pair from itself, its arguments as a tuple, a lone prior, or `to_data`'s output."""
        if isinstance(pair, Pair):
            return pair
        if isinstance(pair, str | Mapping):
            return cls(pair)
        prior, *rest = pair
        return cls(cls.of(prior) if isinstance(prior, list | tuple) else prior, *rest)

    def to_data(self) -> list[Any]:
        """The pair as JSON data."""
        prior = self.prior.to_data() if isinstance(self.prior, Pair) else self.prior.spec
        return [prior, *(part.spec for part in (self.affinity, self.unit) if part)]

    def parts(self) -> list[Part]:
        """Its components, and those of any pair that it carries on."""
        own = self.prior.parts() if isinstance(self.prior, Pair) else [self.prior]
        return [*own, *filter(None, (self.affinity, self.unit))]

    def names_layer(self, layer: str) -> bool:
        """Whether one of its components has this layer in its options."""
        values = [value for part in self.parts() for value in part.options.values()]
        return any(layer in (value if isinstance(value, list) else [value]) for value in values)

    def __str__(self) -> str:
        prior = f"[{self.prior}]" if isinstance(self.prior, Pair) else str(self.prior)
        through = f" x {self.affinity}" if self.affinity else ""
        return prior + through + (f" by {self.unit}" if self.unit else "")

    def __repr__(self) -> str:
        return f"<Pair {self}>"


type PairLike = Pair | Spec | tuple[Any, ...] | list[Any]
