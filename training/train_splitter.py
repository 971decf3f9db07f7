"""Retrain the shipped splitter: python training/train_splitter.py coco fields/particles ..."""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from packed import packed_scene
from rich.progress import track
from safetensors.torch import save_file
from torch.utils.data import DataLoader, Dataset

from pgma.data import LabelledSet, coco20i, read_labelled
from pgma.engine.optimizers import MuonAdamW
from pgma.hardware import choose_device
from pgma.objects.base import Scene
from pgma.objects.crops import draw_crop
from pgma.objects.network import BorderNet
from pgma.objects.teaching import teach
from pgma.storage.loading import shipped_file

SIDE, DIAMETERS, LEARNING_RATE = 128, (10, 90), 4e-3
GENERATED_SCENES = 5000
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


class Crops(Dataset[torch.Tensor]):
    """Seeded crops of scenes, with a share for each list of them."""

    def __init__(self, sources: list[list[Scene]], shares: list[float], count: int) -> None:
        self.sources, self.shares, self.count = sources, np.array(shares) / sum(shares), count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> torch.Tensor:
        rng = np.random.default_rng(index)
        source = self.sources[rng.choice(len(self.sources), p=self.shares)]
        return draw_crop(source[rng.integers(len(source))], DIAMETERS, SIDE, rng)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="Only train2017 is read.")
    parser.add_argument("sets", type=Path, nargs="*", help="Labels that tell objects apart.")
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--out", type=Path, default=shipped_file("splitter"))
    args = parser.parse_args()

    torch.set_num_threads(1)
    coco = coco20i(args.coco.resolve(), "train")
    photos = [np.asarray(each.picture().image.resize((400, 400))) for each in coco.samples]
    options = {"num_workers": args.workers, "multiprocessing_context": "fork"}
    paint = partial(packed_scene, photos=photos)
    generated = DataLoader(range(GENERATED_SCENES), None, collate_fn=paint, **options)
    sources = [[each for each in generated if each.ids.any()], scenes_of(coco)]
    sources += [scenes_of(read_labelled(path)) for path in args.sets]
    rest = [(1 - GENERATED_SHARE - COCO_SHARE) / len(args.sets) for _ in args.sets]
    crops = Crops(sources, [GENERATED_SHARE, COCO_SHARE, *rest], args.steps * args.batch)
    batches = iter(DataLoader(crops, args.batch, **options))

    torch.manual_seed(0)
    net = BorderNet().to(choose_device(None), memory_format=torch.channels_last)
    optimizer = MuonAdamW(net.parameters(), LEARNING_RATE, weight_decay=0.05)
    teach(net, optimizer, batches.__next__, args.steps, track)
    save_file({name: x.half().contiguous() for name, x in net.state_dict().items()}, args.out)


if __name__ == "__main__":
    main()
