"""The modules behind a recipe's pairs."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from pgma.models.recipe import Recipe
from pgma.needs import Part
from pgma.registry import AFFINITIES, ASSEMBLERS, PRIORS
from pgma.tasks import Pair

_REGISTRIES = {"prior": PRIORS, "affinity": AFFINITIES, "unit": ASSEMBLERS}


class Parts(nn.ModuleDict):
    """One module for each distinct prior, affinity and assemble unit, made when first asked for."""

    def __init__(self, recipe: Recipe, layers: Sequence[str]) -> None:
        super().__init__()
        self.options, self.layers = recipe.options, list(layers)
        self.titles: dict[object, str] = {}

    def configured(self, part: Part) -> Part:
        """A part with the recipe's options under its own."""
        return Part.of({"type": part.type, **self.options.get(part.type, {}), **part.options})

    def own_layers(self, kind: str, part: Part) -> list[str]:
        """The layers that a part is built on, which are none if it takes no `layer`."""
        if not _REGISTRIES[kind].takes(part.type, "layer"):
            return []
        chosen = part.options.get("layer", self.layers)
        return [chosen] if isinstance(chosen, str) else list(chosen)

    def layers_of(self, pair: Pair) -> Sequence[str | None]:
        """The layers on which a pair gives a channel."""
        if pair.affinity and (own := self.own_layers("affinity", self.configured(pair.affinity))):
            return own
        if isinstance(pair.prior, Pair):
            return self.layers_of(pair.prior)
        return self.own_layers("prior", self.configured(pair.prior)) or [None]

    def width(self, pair: Pair, layer: str | None) -> int:
        if isinstance(pair.prior, Pair):
            return self.width(pair.prior, layer)
        return int(self.get("prior", pair.prior, layer).width)

    def get(self, kind: str, part: Part, layer: str | None = None, configure: bool = True) -> Any:
        """The module for a part: on `layer` if it is built there, or else on its last."""
        registry, full = _REGISTRIES[kind], self.configured(part) if configure else part
        options = full.options
        if own := self.own_layers(kind, full):
            options["layer"] = layer if layer in own else own[-1]
        if registry.takes(part.type, "layers"):
            options.setdefault("layers", self.layers)
        spec = {"type": part.type, **options}
        name = f"{kind} {Part.of(spec)}".replace(".", "_")
        if name not in self:
            self[name] = registry.build(spec)
            self.titles[self[name]] = f"{part} @ {options['layer']}" if own else str(part)
        return self[name]
