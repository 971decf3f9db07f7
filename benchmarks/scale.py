"""Check the sizes that should not hurt: a huge photo, 10,000 photos, and the full COCO's index."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from inputs import PHOTOS
from measuring import run_python
from PIL import Image

import pgma

IMAGES, ANNOTATIONS = 120_000, 860_000
START_TRAINING = """
import sys
from pgma.data.datasets import TrainingEpisodes
TrainingEpisodes(sys.argv[1])
"""


def coco_index(root: Path) -> None:
    """An annotation file of COCO's size, with an empty file for each image."""
    (root / "annotations").mkdir()
    (root / "train2017").mkdir()
    rng = np.random.default_rng(0)
    outlines = [json.dumps(rng.uniform(0, 480, 54).round(2).tolist()) for _ in range(100)]
    images = [
        {"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480} for i in range(IMAGES)
    ]
    for image in images:
        (root / "train2017" / str(image["file_name"])).touch()
    head = {"images": images, "categories": [{"id": i, "name": f"c{i}"} for i in range(80)]}
    (root / "annotations" / "instances_val2017.json").touch()
    with (root / "annotations" / "instances_train2017.json").open("w") as file:
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for index in range(ANNOTATIONS):
            file.write(
                f'{"," * bool(index)}{{"segmentation": [{outlines[index % 100]}], "area": 1.5, '
                f'"iscrowd": 0, "image_id": {index % IMAGES}, "bbox": [1.5, 2.5, 3.5, 4.5], '
                f'"category_id": {index % 79}, "id": {index}}}'
            )
        file.write("]}")


def folder_memory(root: Path, count: int) -> float:
    """Peak gigabytes for `count` photos, with a model so small that only the bookkeeping shows."""
    (photos := root / str(count)).mkdir()
    pixels = np.zeros((48, 64, 3), np.uint8)
    pixels[10:30, 20:50] = (220, 30, 30)
    for index in range(count):
        Image.fromarray(np.roll(pixels, index, axis=1)).save(photos / f"{index}.png")
    backbones = {"visual": {"type": "pixels", "size": 16}}
    model = pgma.build("free", backbones=backbones, layers=["local"], pairs=["ridge"])
    target = pgma.Target("red", [pgma.Example(pixels, pixels[..., 0] > 0)])
    model.prompt(target).save(prompt := root / "red.pgma")
    options = ["--prompt", prompt, "--out", root / f"{count}-out", "--format", "coco"]
    return run_python("-m", "pgma", "segment", photos, *options).gigabytes


def large_photo_memory(root: Path) -> float:
    Image.fromarray(PHOTOS[1]).resize((8660, 5774)).save(large := root / "large.jpg")
    things = "cup saucer spoon table coffee foam wood shadow handle rim plate mug metal drink cloth"
    names = [each for name in [*things.split(), *"abcde"] for each in ("--name", name)]
    return run_python("-m", "pgma", "segment", large, "--out", root / "large", *names).gigabytes


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        memory = large_photo_memory(Path(scratch))
        print(f"Peak memory for 50 megapixels and 20 targets: {memory:.1f} GB")
        few, many = (folder_memory(Path(scratch), count) for count in (100, 10_000))
        print(f"Peak memory for 10,000 photos, against 100: {many / few:.2f}", flush=True)
        coco_index(Path(scratch))
        taken, memory = run_python("-c", START_TRAINING, scratch)
        print(f"Reading an index of {IMAGES:,} images: {taken:.0f} s, {memory:.1f} GB")


if __name__ == "__main__":
    main()
