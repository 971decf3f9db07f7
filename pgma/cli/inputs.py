"""Turning options into models, data, targets and prompts."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgma.cli.options import say
from pgma.errors import PgmaError, unknown_name

if TYPE_CHECKING:
    from pgma import FeatureCache, Model, Segmenter, Target
    from pgma.data import LabelledSet


def load_trained(name: str | None, device: str | None, precision: str) -> "Model":
    from pgma.models.factory import DEFAULT_MODEL, load, untrained_error

    model = load(name or DEFAULT_MODEL, device, precision)
    if model.learns and not model.trained_on:
        raise untrained_error(model.name)
    return model


def feature_cache(folder: Path | None) -> "FeatureCache | None":
    from pgma import FeatureCache

    return FeatureCache(folder) if folder else None


def listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def mask_value(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() else text.strip()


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
) -> "LabelledSet":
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
    if benchmark := benchmark or (split and find_benchmark(path)):
        if benchmark not in readers:
            raise unknown_name("benchmark", benchmark, readers)
        data: LabelledSet = readers[benchmark]()
    elif fold is not None or masks:
        raise PgmaError(f"{path} is not a benchmark: drop --fold and --masks, or give --benchmark.")
    else:
        names = {}
        for value, equals, name in (label.partition("=") for label in labels or []):
            if not equals or not name.strip():
                raise PgmaError(f"--label {value} names nothing: write it as --label 1=road.")
            names[mask_value(value)] = name.strip()
        ignored = None if void is None else mask_value(void)
        data = sets.read_labelled(path, names=names, void=ignored, min_area=min_area)
    for note in data.notes:
        say(note)
    if classes is None:
        return data
    return data.only([classes] if classes in data.classes else listed(classes))


def read_targets(
    images: list[Path] | None,
    masks: list[Path] | None,
    boxes: list[str] | None,
    value: str | None,
    names: list[str] | None,
    data: "LabelledSet | None",
    no_text: bool,
) -> "list[Target]":
    """The targets that the options describe."""
    from pgma import Example, Target, targets_of

    images, masks, boxes, names = images or [], masks or [], boxes or [], names or []
    if data is not None and (images or names):
        raise PgmaError("--examples brings its own targets: drop --example and --name.")
    if masks and boxes:
        raise PgmaError(
            "Both --mask and --box are given: use one, or label a folder for --examples."
        )
    if len(masks or boxes) not in (0, len(images)):
        option = "--mask" if masks else "--box"
        raise PgmaError(
            f"{len(images)} --example but {len(masks or boxes)} {option}: give one for each."
        )
    if images and len(names) > 1:
        raise PgmaError("--example shows one target: give one --name, or use --examples.")
    if data is not None:
        targets = targets_of(data)
        say("Targets: " + ", ".join(f"{each.name} ({len(each.examples)})" for each in targets))
    elif images:
        chosen = None if value is None else mask_value(value)
        examples = [
            Example(
                image, masks[i] if masks else None, _box(boxes[i]) if boxes else None, value=chosen
            )
            for i, image in enumerate(images)
        ]
        targets = [Target(names[0] if names else None, examples)]
    else:
        targets = [Target(name) for name in names]
    return [Target(each.name, each.examples, None) for each in targets] if no_text else targets


def _box(text: str) -> list[float]:
    try:
        return [float(part) for part in text.strip("()[] ").replace(",", " ").split()]
    except ValueError:
        raise PgmaError(f"--box {text} is not four numbers: write it as 10,20,110,220.") from None


def make_segmenter(
    targets: "list[Target]",
    saved: Path | None,
    model: str | None,
    device: str | None,
    precision: str,
    **options: Any,
) -> "Segmenter":
    """A prompt from targets or from a file. `options` that are set replace a saved prompt's."""
    import pgma

    if bool(targets) == bool(saved):
        raise PgmaError("Say what to find in one way: --example, --name, --examples or --prompt.")
    loaded = load_trained(model, device, precision) if model or targets else None
    options = {name: value for name, value in options.items() if value not in (None, False)}
    if loaded and not saved:
        return loaded.prompt(targets, **options)
    old = pgma.Segmenter.load(saved or "", loaded, device=device, precision=precision)
    kept: dict[str, Any] = {
        "task": old.task,
        "assume_present": old.assume_present,
        "zoom": old.zoom,
    }
    return old.model.prompt(old.targets, **kept | options) if options else old
