"""`pgma train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pgma.cli import inputs
from pgma.cli import options as o
from pgma.errors import PgmaError

if TYPE_CHECKING:
    from pgma import Model


def train(
    data: Annotated[Path, Argument(help="A benchmark's folder, or your own labels.")],
    model: Annotated[
        str, Option(help="A trained model to fine-tune, or a recipe to train anew.")
    ] = "base",
    fine_tune: Annotated[
        bool,
        Option("--fine-tune", help="Start a paper's recipe from its shipped weights, not anew."),
    ] = False,
    out: Annotated[
        Path | None, Option(help="The run's folder. The same command again resumes it.")
    ] = None,
    steps: Annotated[int | None, Option(help="By default the recipe's schedule.")] = None,
    settings: Annotated[
        list[str] | None, Option("--set", help="NAME=VALUE for any training setting.")
    ] = None,
    config: Annotated[
        Path | None,
        Option(help="An mmengine config of settings, `recipe`, `hooks` and so on."),
    ] = None,
    benchmark: o.Benchmark = None,
    fold: Annotated[int | None, Option(help="Leave this fold's classes out.")] = None,
    split: o.Split = "train",
    masks: o.MaskFolder = None,
    also: Annotated[
        list[Path] | None, Option(help="More data to train on, less the fold's classes.")
    ] = None,
    val: Annotated[
        Path | None,
        Option(help="Labels to choose the best weights on, not a held-out tenth."),
    ] = None,
    classes: o.Classes = None,
    label: o.Labels = None,
    void: o.Void = None,
    bands: o.Bands = None,
    instances: o.Instances = None,
    workers: Annotated[int, Option(help="Processes that read images.")] = 0,
    cache: o.Cache = None,
    device: o.Device = None,
    precision: o.Precision = "auto",
    plugin: o.Plugins = None,
) -> None:
    """Train a recipe, or fine-tune a model on your own labels."""
    import pgma
    from pgma.engine.training import new_run_folder

    o.load_plugins(plugin)
    given: dict[str, Any] = _read_settings(config, settings or []) | (
        {} if steps is None else {"steps": steps}
    )
    changes = given.pop("recipe", {})
    given.pop("custom_imports", None)  # Reading the file has imported them.
    given["hooks"] = [*given.get("hooks", []), *given.pop("custom_hooks", [])]
    learner = _start(model, changes, fine_tune).place(device, precision)
    reading: dict[str, Any] = {"bands": bands, "instances": instances}
    first = inputs.read_data(
        data,
        classes,
        label,
        void,
        benchmark=benchmark,
        split=split,
        fold=fold,
        masks=masks,
        **reading,
    )
    unseen = [name for name, own in first.folds.items() if own == fold]
    more = [
        inputs.read_data(path, None, None, None, split="train", **reading) for path in also or []
    ]
    sets = [first, *(each.without(unseen) for each in more)]
    if val:
        given["val"] = inputs.read_data(val, classes, label, void, **reading)
    out = out or new_run_folder(learner.name)
    o.say(f"Training in {out}. To resume, repeat this command with --out {out}")
    pgma.train(learner, sets, out, cache=inputs.feature_cache(cache), workers=workers, **given)
    o.say(f"Use the kept weights with --model {out}")


def _start(name: str, changes: dict[str, Any], fine_tune: bool) -> Model:
    import pgma
    from pgma.models import RECIPES
    from pgma.models.paper_recipes import PAPER_RECIPES

    # The papers' shipped weights have seen every fold's classes, so they must be asked for.
    if name in RECIPES and not fine_tune and (changes or name in PAPER_RECIPES):
        return pgma.build(name, "cpu", **changes)
    if changes:
        raise PgmaError(f"{name} is already trained, so its recipe is fixed: start from a recipe.")
    return pgma.load(name, "cpu")


def _read_settings(config: Path | None, assignments: list[str]) -> dict[str, Any]:
    import yaml
    from mmengine import Config

    if config and not config.is_file():
        raise PgmaError(f"{config} does not exist: check the path.")
    settings: dict[str, Any] = Config.fromfile(config).to_dict() if config else {}
    for name, equals, text in (each.partition("=") for each in assignments):
        if not equals:
            raise PgmaError(f"--set {name} has no value: write it as --set batch_size=4.")
        try:
            # YAML reads 1e-3 as text.
            settings[name] = (
                float(text) if "e-" in text and text[0].isdigit() else yaml.safe_load(text)
            )
        except yaml.YAMLError, ValueError:
            raise PgmaError(f"--set {name} has the value {text!r}: write it as in YAML.") from None
    return settings
