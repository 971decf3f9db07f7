"""Turning options into models, data, targets and prompts."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgma.cli.options import say
from pgma.errors import PgmaError, unknown_name

if TYPE_CHECKING:
    from pgma import FeatureCache, Model, Segmenter, Target
    from pgma.data import LabelledSet


def load_trained(name: str | None, device: str | None, precision: str) -> Model:
    from pgma.storage.loading import DEFAULT_MODEL, load, untrained_error

    model = load(name or DEFAULT_MODEL, device, precision)
    if model.learns and not model.trained_on:
        raise untrained_error(model.name)
    return model


def feature_cache(folder: Path | None) -> FeatureCache | None:
    from pgma import FeatureCache

    return FeatureCache(folder) if folder else None


def listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def mask_value(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() else text.strip()


def parse_bands(text: str | None) -> tuple[int, ...] | None:
    """The value of --bands."""
    if text is None:
        return None
    parts = text.replace(",", " ").split()
    if not 1 <= len(parts) <= 3 or not all(part.isdecimal() and int(part) for part in parts):
        raise PgmaError(f"--bands {text} is not up to three numbers from 1: write it as 4,3,2.")
    return tuple(map(int, parts))


def read_data(
    path: Path,
    classes: str | None,
    labels: list[str] | None,
    void: str | None,
    min_area: float = 0.0,
    *,
    benchmark: str | None = None,
    split: str | None = None,
    fold: int | None = None,
    masks: str | None = None,
    coco: Path | None = None,
    bands: str | None = None,
    instances: bool | None = None,
) -> LabelledSet:
    """A user's labels or, if there is a `split`, a benchmark."""
    from pgma import data as sets
    from pgma.data.sources import find_benchmark

    readers: dict[str, Any] = {
        "pascal5i": lambda: sets.pascal5i(path, split or "", fold=fold, masks=masks),
        "coco20i": lambda: sets.coco20i(path, split or "", fold=fold),
        "fss1000": lambda: sets.fss1000(path, split or ""),
        "coco-to-pascal": lambda: sets.coco_to_pascal(
            coco or path, path, split or "", fold=fold, masks=masks
        ),
    }
    options = {"--label": labels, "--void": void, "--min-area": min_area or None}
    if benchmark := benchmark or (split and find_benchmark(path)):
        if benchmark not in readers:
            raise unknown_name("benchmark", benchmark, readers)
        options |= {"--bands": bands, "--instances": instances}
        _refuse(options, f"{benchmark} has a protocol of its own")
        return _announce(readers[benchmark](), classes)
    if fold is not None or masks or coco:
        raise PgmaError(
            f"{path} is not a benchmark: drop --fold, --masks and --coco, or give --benchmark."
        )
    return _read_own([path], classes, labels, void, bands, instances, min_area)


def _refuse(options: dict[str, Any], reason: str) -> None:
    """Stop if any of these options is given."""
    if given := [option for option, value in options.items() if value not in (None, [])]:
        raise PgmaError(f"{' and '.join(given)} would have no effect: {reason}.")


def _read_own(
    paths: Sequence[Path],
    classes: str | None,
    labels: list[str] | None,
    void: str | None,
    bands: str | None,
    instances: bool | None,
    min_area: float = 0.0,
) -> LabelledSet:
    from pgma.data import read_labelled

    names: dict[int | str, str] = {}
    for value, equals, name in (label.partition("=") for label in labels or []):
        if not equals or not name.strip():
            raise PgmaError(f"--label {value} names nothing: write it as --label 1=road.")
        if names.setdefault(mask_value(value), name.strip()) != name.strip():
            raise PgmaError(f"--label gives {value} two names: keep one.")
    data = read_labelled(
        paths,
        names=names,
        void=None if void is None else mask_value(void),
        min_area=min_area,
        bands=parse_bands(bands),
        instances=instances,
    )
    return _announce(data, classes)


def _announce(data: LabelledSet, classes: str | None) -> LabelledSet:
    """Say what was read, and keep the classes that --classes picks."""
    for note in data.notes:
        say(note)
    if classes is None:
        return data
    return data.only([classes] if classes in data.classes else listed(classes))


def gather_targets(
    *,
    example: list[Path] | None = None,
    mask: list[Path] | None = None,
    box: list[str] | None = None,
    point: list[str] | None = None,
    background_point: list[str] | None = None,
    background: list[Path] | None = None,
    value: str | None = None,
    name: list[str] | None = None,
    examples: list[Path] | None = None,
    classes: str | None = None,
    label: list[str] | None = None,
    void: str | None = None,
    no_text: bool = False,
    bands: str | None = None,
    instances: bool | None = None,
) -> list[Target]:
    """The targets that the options of these names describe. All sources add up."""
    from pgma import Target, targets_of
    from pgma.cli.examples import read_examples
    from pgma.data.images import count_pages

    if not examples:
        options = {"--classes": classes, "--label": label, "--void": void}
        _refuse(options, "give the --examples that are meant")
    if not mask:
        _refuse({"--value": value}, "it picks a class of a --mask")
    if not mask and not examples:
        _refuse({"--instances": instances}, "it describes --mask or --examples")
    if not (example or examples or name):
        _refuse({"--no-text": no_text or None}, "it describes --example or --examples")
    names = list(dict.fromkeys(name or []))
    if example and len(names) > 1:
        raise PgmaError("--example shows one target: give one --name, or use --examples.")
    shown = read_examples(
        example or [], parse_bands(bands), None if value is None else mask_value(value), instances,
        mask=mask, box=box, point=point, background_point=background_point, background=background,
    )  # fmt: skip

    targets: dict[str | None, Target] = {}
    if examples:
        data = _read_own(examples, classes, label, void, bands, instances)
        targets = {each.name: each for each in targets_of(data)}
    if shown:
        if not names and len(targets) > 1:
            raise PgmaError("--examples has several classes: say with --name what --example shows.")
        own = names[0] if names else next(iter(targets), None)
        known = targets.get(own)
        targets[own] = (
            Target(own, [*known.examples, *shown], known.text) if known else Target(own, shown)
        )
    else:
        for each in names:
            if each in targets:
                say(f"--name {each} adds nothing: --examples has that class.")
            targets.setdefault(each, Target(each))
    notes = (note for x in targets.values() for each in x.examples for note in each.notes)
    stacks = (
        file
        for file in (*(example or ()), *(mask or ()), *(background or ()))
        if count_pages(file) > 1
    )
    for note in dict.fromkeys([*notes, *(f"{x}: only its first page is used." for x in stacks)]):
        say(note)
    if examples:
        say("Targets: " + ", ".join(f"{x.name} ({len(x.examples)})" for x in targets.values()))
    return [Target(x.name, x.examples, None) if no_text else x for x in targets.values()]


def make_segmenter(
    targets: list[Target],
    saved: Path | None,
    model: str | None,
    device: str | None,
    precision: str,
    **options: Any,
) -> Segmenter:
    """A prompt from targets or from a file. `options` that are set replace a saved prompt's."""
    import pgma

    if bool(targets) == bool(saved):
        raise PgmaError("Say what to find in one way: --example, --name, --examples or --prompt.")
    loaded = load_trained(model, device, precision) if model or targets else None
    options = {name: value for name, value in options.items() if value is not None}
    if loaded and not saved:
        return loaded.prompt(targets, **options)
    old = pgma.Segmenter.load(saved or "", loaded, device=device, precision=precision)
    kept: dict[str, Any] = {
        "task": old.task,
        "assume_present": old.assume_present,
        "zoom": old.zoom,
        "fit": old.fit,
        "objects": old.objects,
    }
    return old.model.prompt(old.targets, **kept | options) if options else old
