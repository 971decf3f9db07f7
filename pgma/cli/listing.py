"""`pgma list`."""

import inspect
from typing import Annotated

from typer import Argument

from pgma.cli import options as o
from pgma.errors import unknown_name


def listing(
    what: Annotated[
        str | None, Argument(help="One kind, such as priors; or a task or model to show.")
    ] = None,
    plugin: o.Plugins = None,
) -> None:
    """List the models, tasks and components."""
    from pgma import registry
    from pgma.models import RECIPES
    from pgma.storage.loading import READY
    from pgma.tasks import Task
    from pgma.tasks.task import READINGS

    o.load_plugins(plugin)
    tasks = {name: Task.of(name) for name in registry.TASKS.names()}
    tables = {
        "models": {
            name: "Ready to use." if name in READY else "A recipe to train." for name in RECIPES
        },
        "tasks": {
            name: f"{len(task)} pairs, {READINGS[task.examples]}." for name, task in tasks.items()
        },
    }
    for kind in (
        "backbones",
        "priors",
        "affinities",
        "assemblers",
        "decoders",
        "heads",
        "splitters",
    ):
        entries = getattr(registry, kind.upper())
        docs = {name: inspect.getdoc(entries.find(name)) or "" for name in entries.names()}
        tables[kind] = {name: doc.partition("\n")[0] for name, doc in docs.items()}

    if what in tasks or what in RECIPES:
        print(tasks.get(what) or Task(what, RECIPES[what].pairs))
        return
    if what and what not in tables:
        raise unknown_name("thing to list", what, [*tables, *tasks, *RECIPES])
    for kind in [what] if what else tables:
        print(f"{kind}:", *(f"  {name:18} {text}" for name, text in tables[kind].items()), sep="\n")
