"""The training data of the shipped models."""

import json
from pathlib import Path

from clustered import cluster
from layered import layer_family
from painted import paint_family
from PIL import Image
from restaged import loosen, restage_family

import pgma
from pgma.data.benchmarks import coco20i, pascal5i
from pgma.data.formats.mask_files import MaskSample
from pgma.data.labelled import LabelledSet

FAMILIES = 140
GENERATED = ("painted", "restaged", "backgrounds", "parts", "loose", "layered")
# An instance smaller than this share of its image is a few blurred cells, and teaches noise.
LEAST_AREA = 0.003


def _generate(folder: Path, photos: list[LabelledSet], cache: pgma.FeatureCache) -> None:
    index: dict[str, list[tuple[str, str, dict[str, int]]]] = {}

    def keep(kind: str, image: Path, labels: Image.Image, values: dict[str, int]) -> None:
        file = folder / f"{kind}-{image.stem}.png"
        labels.save(file)
        index.setdefault(kind, []).append((str(image), str(file), values))

    folder.mkdir(parents=True, exist_ok=True)
    grounds = [sample.image for data in photos for sample in data.samples]
    scenes = [sample for data in photos for sample in data.samples if sample.classes]
    for family in range(FAMILIES):
        scene = scenes[family * len(scenes) // FAMILIES]
        largest = max(sorted(scene.classes), key=lambda name: (scene.mask(name) == 1).sum())
        for kind, views, wholes in (
            ("painted", paint_family(grounds, family), ["painted", "painted"]),
            # Named after its class, so that it leaves training with it.
            ("restaged", restage_family(scene, largest, grounds, family), [largest, "patch"]),
            ("layered", layer_family(grounds, family), ["layered", "layered"]),
        ):
            names = {value: f"{x}/{family}.{value}" for value, x in enumerate(wholes, start=1)}
            for view, (image, labels) in enumerate(views):
                image.save(path := folder / f"{kind}{family}-{view}.jpg", quality=90)
                values = {name: value for value, name in names.items() if (labels == value).any()}
                keep(kind, path, Image.fromarray(labels), values)
                if kind == "restaged":
                    keep("loose", path, Image.fromarray(loosen(labels, family)), values)
    for sample, kind, labels, values in cluster(photos[0] + photos[1], cache):
        full = Image.fromarray(labels).resize(
            Image.open(sample.image).size, Image.Resampling.NEAREST
        )
        keep(kind, sample.image, full, values)
    (folder / "index.json").write_text(json.dumps(index))


def read_sources(voc: Path, coco: Path, work: Path) -> dict[str, LabelledSet]:
    """VOC's and COCO's labelled photos, and the classes generated from their train images."""
    photos = {
        "voc": pascal5i(voc.resolve(), "train"),
        "coco-train": coco20i(coco.resolve(), "train"),
        "coco-val": coco20i(coco.resolve(), "val"),
    }
    folder = work.resolve() / "generated"
    if not (folder / "index.json").exists():
        _generate(folder, [photos["voc"], photos["coco-train"]], pgma.FeatureCache(work / "cache"))
    sources = {name: data.larger_than(LEAST_AREA) for name, data in photos.items()}
    index = json.loads((folder / "index.json").read_text())
    for kind in GENERATED:
        samples = tuple(
            MaskSample(
                Path(image),
                frozenset(values),
                Path(file),
                {n: (v,) for n, v in values.items()},
                None,
            )
            for image, file, values in index[kind]
        )
        classes = tuple(sorted({name for sample in samples for name in sample.classes}))
        # A part or a likeness, as "dog/2" is, leaves training with its whole.
        wholes = {name: name.rpartition("/")[0] for name in classes}
        sources[kind] = LabelledSet(
            f"generated {kind}", samples, classes, texts=dict.fromkeys(classes), wholes=wholes
        )
    return sources
