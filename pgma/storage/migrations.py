"""From each released format to today's. Format 1 is that of pgma 0.1."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from pgma.files import digest
from pgma.models import Model, Recipe
from pgma.registry import split_spec
from pgma.storage.archive import under
from pgma.tasks import PRESETS, Pair

_ASSEMBLING_PRIORS = ("box_cut", "guided_text", "shared_meaning", "shared_words")


def recipe(header: dict[str, Any]) -> dict[str, Any]:
    """A model's recipe. A header inside a format 1 prompt has no version of its own."""
    data = dict(header["recipe"])
    version = header.get("version", 1)
    name, options = split_spec(data["decoder"])
    if version < 3 and name == "hierarchical" and len(options["stages"]) > 1:
        data["decoder"] = {"type": name, "concatenate": False, **options}
    if version > 1:
        return data
    data["presence_bias"] = -data.pop("named_caution", 0.0)
    data["logit_bias"] = data.pop("unsure_lean", 0.0)
    pairs = [Pair.of(each) for each in data["pairs"]]

    # A recipe's options reached every component's needs.
    used = [part.type for pair in pairs for part in pair.parts()]
    used += [split_spec(each)[0] for each in data["stand_ins"].values()]
    data["inheriting"] = sorted({*used, "decoder", "high_order_cross", "high_order_self"})
    # These priors took a softmax of their own, whatever the assemble unit.
    if split_spec(data["assembler"])[0] != "gau":
        own = {x: {"unit": "gau", **data["options"].get(x, {})} for x in _ASSEMBLING_PRIORS}
        data["options"] = data["options"] | own
    # The mean decoder's weights were filed under the pairs' printed names.
    if name == "mean":
        named = options.get("weights") or {}
        weights = [[pair.to_data(), named[str(pair)]] for pair in pairs if str(pair) in named]
        data["decoder"] = {"type": name, **options, "weights": weights}
    return data


def prompt(header: dict[str, Any]) -> dict[str, Any]:
    """A prompt's header."""
    if header["version"] > 1:
        return header
    header, task = header | {"fit": False}, dict(header["task"])
    if task.pop("exact"):
        return header | {"task": task}
    # Such a task ran every pair of the model, as the preset that reads the same does.
    alike = next(name for name, each in PRESETS.items() if each.examples == task["examples"])
    return header | {"task": task["name"] if task["name"] in PRESETS else alike}


def checkpoint(header: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """A format 1 checkpoint in mmengine's layout, as far as it goes."""
    states: dict[int, dict[str, Tensor]] = {}
    for name, tensor in under("optimizer/", tensors).items():
        index, _, key = name.partition("/")
        states.setdefault(int(index), {})[key] = tensor
    return {
        "meta": {"epoch": 0, "iter": len(header["losses"])},
        "state_dict": {f"model.{name}": each for name, each in under("model/", tensors).items()},
        "optimizer": {"state": states},
        "history": {"losses": header["losses"], "scores": header["scores"]},
    }


def run(
    held: dict[str, Any],
    wanted: dict[str, Any],
    class_lists: Iterable[list[str]],
    given: Model,
    saved: Model | None,
) -> tuple[dict[str, Any], Model]:
    """A format 1 `run.json`, with `wanted`'s word for what it did not record; and its start.

    It knew its labels only by `class_lists`: each training image's name, then its classes. It did
    not store its start, so the model that it has `saved` gives the design, and `given` must have
    that name and the same training behind it, or be shipped as its start was.
    """
    adopted = {"version"}
    if held["set of labels"] == digest(list(class_lists)):
        adopted.add("set of labels")
    start = given
    if saved is not None:
        start = saved
        start.trained_on = saved.trained_on[:-1]
    elif not given.trained_on:
        start = _as_released(given)
    both_shipped = len(start.trained_on) == len(given.trained_on) == 1 and given.name in (
        "base",
        "fast",
    )
    if start.name == given.name and (both_shipped or start.trained_on == given.trained_on):
        adopted.add("model")
    if _design(start) == _design(given):
        start = given
    return wanted | {key: value for key, value in held.items() if key not in adopted}, start


def _as_released(model: Model) -> Model:
    """An untrained model as format 1 would have built it, so that a checkpoint of that fits."""
    name, options = split_spec(model.recipe.decoder)
    if name != "hierarchical":
        return model
    kept = {key: options[key] for key in options.keys() & {"stages", "details", "widths"}}
    data = model.recipe.to_data() | {"decoder": {"type": name, **kept}}
    return Model(Recipe(**recipe({"version": 2, "recipe": data})))


def _design(model: Model) -> object:
    """A model's design, whichever format it came from."""
    return model.recipe.to_data() | {"inheriting": None, "tasks": None}, set(model.graph.parts)
