"""The registries, one for each kind of component."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from typing import Any

from mmengine.registry import Registry

from pgma.errors import PgmaError, unknown_name

type Spec = str | Mapping[str, Any]
"""A registered name, or `dict(type=name, **options)`."""


def split_spec(spec: Spec) -> tuple[str, dict[str, Any]]:
    """A spec's name and options."""
    if isinstance(spec, str):
        return spec, {}
    if not isinstance(spec, Mapping) or "type" not in spec:
        raise PgmaError(f"{spec!r} names no component: give a name, or dict(type=name, ...).")
    options = dict(spec)
    return options.pop("type"), options


@cache
def _load_plugins() -> None:
    for plugin in entry_points(group="pgma.plugins"):
        plugin.load()


class Components(Registry):
    """An mmengine registry that checks its entries and suggests names.

    Unlike mmengine's own lookup, `find` never imports a dotted name, so a saved model
    cannot name code to run.
    """

    def __init__(self, kind: str, package: str, base: str | None) -> None:
        super().__init__(kind, scope="pgma")
        self._package = package
        self._base = base

    def register[Entry: Callable[..., Any]](self, name: str) -> Callable[[Entry], Entry]:
        """A decorator that files a component under `name`."""

        def add(entry: Entry) -> Entry:
            package = import_module(self._package)
            if self._base and not issubclass(entry, getattr(package, self._base)):  # type: ignore[arg-type]
                raise PgmaError(f"{name!r} must subclass {self._package}.{self._base}.")
            # Running a notebook cell again redefines its class, which is no clash.
            earlier = self.module_dict.get(name)
            if earlier is not None and earlier.__module__ != entry.__module__:
                raise PgmaError(
                    f"The {self.name} name {name!r} is taken by {earlier.__module__}: pick another."
                )
            self.register_module(name, force=True, module=entry)
            return entry

        return add

    def names(self) -> list[str]:
        """Every registered name, plug-ins included."""
        import_module(self._package)
        _load_plugins()
        return sorted(self.module_dict)

    def find(self, name: str) -> Any:
        """The entry registered under `name`."""
        import_module(self._package)
        if name not in self.module_dict and name not in self.names():
            raise unknown_name(self.name, name, self.names())
        return self.module_dict[name]

    def takes(self, name: str, option: str) -> bool:
        """Whether an entry's constructor has this option."""
        return option in inspect.signature(self.find(name)).parameters

    def build(self, spec: Spec, **options: Any) -> Any:  # type: ignore[override]
        """Make a component. The spec's own options win over `options`."""
        name, own = split_spec(spec)
        entry = self.find(name)
        signature = inspect.signature(entry)
        try:
            signature.bind(**options | own)
        except TypeError as error:
            takes = ", ".join(signature.parameters) or "no options"
            raise PgmaError(f"The {self.name} {name!r} {error}: it takes {takes}.") from None
        return entry(**options | own)


BACKBONES = Components("backbone", "pgma.backbones", "Backbone")
PRIORS = Components("prior", "pgma.priors", "Prior")
AFFINITIES = Components("affinity", "pgma.affinities", "Affinity")
ASSEMBLERS = Components("assemble unit", "pgma.assemble", "Assembler")
DECODERS = Components("decoder", "pgma.decoders", "Decoder")
HEADS = Components("fitted head", "pgma.fitting", "Head")
SPLITTERS = Components("splitter", "pgma.objects", "Splitter")
LOSSES = Components("loss", "pgma.engine.losses", None)
TASKS = Components("task", "pgma.tasks", None)
