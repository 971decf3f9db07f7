"""The training data of the shipped models."""

import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from clustered import cluster
from derived import REST, with_derived
from layered import layer_family
from painted import paint_family
from PIL import Image
from restaged import loosen, restage_family

from pgma.data import read_labelled
from pgma.data.benchmarks import coco20i, pascal5i
from pgma.data.formats.mask_files import MaskSample
from pgma.data.labelled import LabelledSet, Sample

# The share of episodes. The sets of `fields` get theirs evenly.
MIX = {
    "voc": 0.18,
    "coco-train": 0.14,
    "coco-val": 0.08,
    "fields": 0.44,
    "painted": 0.07,
    "restaged": 0.015,
    "loose": 0.015,
    "layered": 0.02,
    "backgrounds": 0.02,
    "parts": 0.02,
}
FAMILIES = 80
GENERATED = ("painted", "restaged", "backgrounds", "parts", "loose", "layered")
# An instance smaller than this share of its image is a few blurred cells, and teaches noise.
LEAST_AREA = 0.002
# Classes of the fields that are, or are part of, a benchmark's class.
WHOLES = {"car": "car", "hair": "person", "dish": "bowl"}

type Entry = tuple[str, str, str, dict[str, int]]
"""A generated sample: its kind, its image and label files, and each class's value."""


def _keep(
    folder: Path, kind: str, image: Path, labels: Image.Image, values: dict[str, int]
) -> Entry:
    labels.save(file := folder / f"{kind}-{image.stem}.png", compress_level=1)
    return kind, str(image), str(file), values


def _family(folder: Path, grounds: Sequence[Path], family: int, scene: Sample) -> list[Entry]:
    largest = max(sorted(scene.classes), key=lambda name: (scene.mask(name) == 1).sum())
    made = [("painted", paint_family(grounds, family), ["painted", "painted"])]
    if family % 2:
        # Named after its class, so that it leaves training with it.
        made += [("restaged", restage_family(scene, largest, grounds, family), [largest, "patch"])]
        made += [("layered", layer_family(grounds, family), ["layered", "layered"])]
    entries = []
    for kind, views, wholes in made:
        names = {value: f"{x}/{family}.{value}" for value, x in enumerate(wholes, start=1)}
        for view, (image, labels) in enumerate(views):
            image.save(path := folder / f"{kind}{family}-{view}.jpg", quality=90)
            values = {name: value for value, name in names.items() if (labels == value).any()}
            entries.append(_keep(folder, kind, path, Image.fromarray(labels), values))
            if kind == "restaged":
                loose = Image.fromarray(loosen(labels, family))
                entries.append(_keep(folder, "loose", path, loose, values))
    return entries


def _generate(folder: Path, photos: LabelledSet) -> list[Entry]:
    folder.mkdir(parents=True, exist_ok=True)
    scenes = [sample for sample in photos.samples if sample.classes]
    chosen = [scenes[family * len(scenes) // FAMILIES] for family in range(FAMILIES)]
    make, entries = partial(_family, folder, [each.image for each in photos.samples]), []
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        families = pool.map(make, range(FAMILIES), chosen)
        for sample, kind, labels, values in cluster(photos):
            size = Image.open(sample.image).size
            full = Image.fromarray(labels).resize(size, Image.Resampling.NEAREST)
            entries.append(_keep(folder, kind, sample.image, full, values))
        return entries + [each for family in families for each in family]


def _read_generated(kind: str, entries: Sequence[Entry]) -> LabelledSet:
    samples = tuple(
        MaskSample(Path(image), frozenset(x), Path(file), {n: (v,) for n, v in x.items()}, None)
        for own, image, file, x in entries
        if own == kind
    )
    classes = tuple(sorted({name for sample in samples for name in sample.classes}))
    # A part or a likeness, as "dog/2" is, leaves training with its whole.
    wholes = {name: name.rpartition("/")[0] for name in classes}
    texts = dict.fromkeys(classes)
    return LabelledSet(f"generated {kind}", samples, classes, texts=texts, wholes=wholes)


def _read_field(folder: Path) -> LabelledSet:
    data = read_labelled(folder)
    wholes = {name: WHOLES[name] for name in data.classes if name in WHOLES}
    # A clip's name is that of its video.
    texts = dict.fromkeys(data.classes if folder.name == "clips" else ())
    data = replace(data, name=f"fields/{folder.name}", wholes=wholes, texts=texts)
    return data if texts else with_derived(data, union=len(data.classes) > 1)


def read_sources(root: Path, work: Path) -> dict[str, LabelledSet]:
    """VOC's and COCO's photos, the classes generated from their train images, and the fields."""
    root, index = root.resolve(), work.resolve() / "generated" / "index.json"
    photos = {
        "voc": pascal5i(root / "VOC2012", "train"),
        "coco-train": coco20i(root / "coco", "train"),
        "coco-val": coco20i(root / "coco", "val"),
    }
    if not index.exists():
        index.write_text(json.dumps(_generate(index.parent, photos["voc"] + photos["coco-train"])))
    entries = json.loads(index.read_text())
    with ProcessPoolExecutor(mp_context=get_context("fork")) as pool:
        large = pool.map(LabelledSet.larger_than, photos.values(), [LEAST_AREA] * len(photos))
        fields = pool.map(_read_field, sorted(x for x in (root / "fields").iterdir() if x.is_dir()))
        return (
            dict(zip(photos, large, strict=True))
            | {kind: _read_generated(kind, entries) for kind in GENERATED}
            | {each.name: each for each in fields}
        )


def _fields(sources: Mapping[str, LabelledSet]) -> list[str]:
    return [key for key in sources if key.startswith("fields/")]


def weights_of(sources: Mapping[str, LabelledSet]) -> dict[tuple[str, str], float]:
    """The share of episodes for each source's classes."""
    fields, weights = _fields(sources), {}
    for key, data in sources.items():
        # Rare classes come up more often than their share, but not as often as common ones.
        own = {name: len(x) ** 0.5 for name, x in data.by_class.items() if len(x) > 1}
        own |= {REST: min(own.values()) / 6} if REST in own else {}
        share = MIX["fields"] / len(fields) if key in fields else MIX[key]
        weights |= {(key, name): share * x / sum(own.values()) for name, x in own.items()}
    return weights


def left_out(sources: Mapping[str, LabelledSet], fold: int) -> set[tuple[str, str]]:
    """What a fold's model never learns from, so that it can be scored on all of it.

    That is the fold's classes of both PASCAL-5i and COCO-20i, COCO's val images, every fourth
    field, and the clips, whose objects are of those classes under other names.
    """
    benchmarks = [sources["voc"], sources["coco-train"]]
    names = [name for data in benchmarks for name, own in data.folds.items() if own == fold]
    whole = {"coco-val", "fields/clips", *_fields(sources)[fold::4]}
    return {
        (key, name)
        for key, data in sources.items()
        for name in (data.classes if key in whole else data.matching(names))
    }
