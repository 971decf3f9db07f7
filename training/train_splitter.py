"""Retrain the shipped splitter: python training/train_splitter.py coco fields/particles ..."""

import argparse
from pathlib import Path

import numpy as np
import torch
from packed import packed_scene
from rich.progress import track
from safetensors.torch import load_file, save_file

from pgma.data import LabelledSet, coco20i, read_labelled
from pgma.engine.optimizers import MuonAdamW
from pgma.objects.base import Scene
from pgma.objects.crops import draw_crop
from pgma.objects.network import BorderNet
from pgma.objects.teaching import teach
from pgma.storage.loading import shipped_file

SIDE, BATCH, DIAMETERS = 128, 8, (10, 90)
GENERATED_SCENES = 2500
# Of the crops. The other sets share the rest.
GENERATED_SHARE, COCO_SHARE = 0.5, 0.2
LEAST_DIAMETER = 8


def scenes_of(data: LabelledSet) -> list[Scene]:
    """A scene for each class of each image, repeated where it has more objects to tell apart."""
    scenes = []
    for sample in data.samples:
        image = np.asarray((picture := sample.picture()).image)
        for name in sorted(sample.classes):
            if (ids := sample.objects_on(picture, name)) is not None and ids.any():
                scene = Scene(image, sample.mask_on(picture, name), ids)
                scenes += [scene] * min(int((scene.anchors[:, 2] > LEAST_DIAMETER).sum()), 5)
    return scenes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="Only train2017 is read.")
    parser.add_argument("sets", type=Path, nargs="*", help="Labels that tell objects apart.")
    parser.add_argument("--steps", type=int, default=4500)
    parser.add_argument("--rate", type=float, default=4e-3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start", type=Path, help="Weights to go on from.")
    parser.add_argument("--out", type=Path, default=shipped_file("splitter"))
    args = parser.parse_args()

    coco = coco20i(args.coco.resolve(), "train")
    photos = [np.asarray(each.picture().image.resize((400, 400))) for each in coco.samples]
    first = args.seed * GENERATED_SCENES
    generated = [packed_scene(first + index, photos) for index in range(GENERATED_SCENES)]
    sources = [[each for each in generated if each.ids.any()], scenes_of(coco)]
    sources += [scenes_of(read_labelled(path)) for path in args.sets]
    rest = [(1 - GENERATED_SHARE - COCO_SHARE) / len(args.sets) for _ in args.sets]
    shares = np.array([GENERATED_SHARE, COCO_SHARE, *rest])
    rng = np.random.default_rng(args.seed)

    def draw() -> torch.Tensor:
        source = sources[rng.choice(len(sources), p=shares / shares.sum())]
        return draw_crop(source[rng.integers(len(source))], DIAMETERS, SIDE, rng)

    torch.manual_seed(args.seed)
    net = BorderNet().to(memory_format=torch.channels_last)
    if args.start:
        net.load_state_dict(load_file(args.start))
    optimizer = MuonAdamW(net.parameters(), args.rate, weight_decay=0.05)
    teach(net, optimizer, lambda: torch.stack([draw() for _ in range(BATCH)]), args.steps, track)
    save_file({name: x.half().contiguous() for name, x in net.state_dict().items()}, args.out)


if __name__ == "__main__":
    main()
