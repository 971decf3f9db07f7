"""Tiny random backbones, and generated pictures of coloured shapes that they can tell apart."""

import colorsys
import subprocess
import sys

import numpy as np
import torch
from mmengine.hooks import Hook
from PIL import Image, ImageDraw

import pgma
from pgma.models import RECIPES
from pgma.registry import split_spec

_TEXT = {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 1, "layers": 1}


def _clip(**vision):
    return {"embed_dim": 16, "text_cfg": _TEXT, "vision_cfg": {"image_size": 64, **vision}}


def backbone(spec):
    """A backbone with the same layers as `spec`, but narrow and random."""
    kind, options = split_spec(spec)
    depths = [3, 4, 23, 3] if "101" in options.get("name", "") else [3, 4, 6, 3]
    small = {
        "dinov2": {"size": 168, "config": {"embed_dim": 24, "num_heads": 1}},
        "clip-vit": {"size": 64, "config": _clip(layers=12, width=16, head_width=16, patch_size=8)},
        "clip-resnet": {"size": 96, "config": _clip(layers=depths, width=4, head_width=32)},
        "resnet": {"size": 96, "config": {"channels": [4, 4, 8, 8]}},
        "timm": {"size": 64},
    }
    if kind not in small:
        return {"type": kind, **options, "size": 96}
    return {"type": kind, **options, **small[kind], "weights": "random"}


def model(name="free", precision="fp32", **changes):
    backbones = {role: backbone(spec) for role, spec in RECIPES[name].backbones.items()}
    torch.manual_seed(0)
    # A random CLIP agrees with no name.
    fields = {"backbones": backbones, "least_name_recall": 0, **changes}
    return pgma.build(name, "cpu", precision, **fields)


def brief(name, precision="fp32"):
    """`model`, with no more of PGMA-Net's layers than differ in kind."""
    last = {"layer": "stage4.3"}
    options = RECIPES[name].options | {"high_order_self": last, "high_order_cross": last}
    fewer = (
        {"layers": ["stage3.6", "stage4.3"], "options": options}
        if "pgma" in name and "rn" in name
        else {}
    )
    return model(name, precision, **fewer)


def learner(pairs=("nearest", "ridge"), **changes):
    """The smallest model that learns to find colours."""
    decoder = {"type": "hierarchical", "stages": ["local"], "details": [], "widths": [8, 8, 8]}
    backbones = {"visual": {"type": "pixels", "size": 32}}
    fields = {"decoder": decoder, "layers": ["local"], "device": "cpu", "precision": "fp32"}
    return pgma.compose(pgma.tasks.Task("mine", pairs), backbones=backbones, **fields | changes)


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))


class Kill(Hook):
    def __init__(self, step):
        self.step = step

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if batch_idx == self.step:
            raise KeyboardInterrupt


def colour_finder(**changes):
    """A model with no training that finds colours, down to a few pixels."""
    ridge = {"type": "ridge", "unit": False, "balance": 1.0}
    decoder = {"type": "mean", "presence": 0.65, "threshold": 0.62}
    backbones = {"visual": {"type": "pixels", "size": 128}}
    fields = {"layers": ["local"], "decoder": decoder, "options": {}, **changes}
    return pgma.build("free", "cpu", "fp32", backbones=backbones, pairs=[ridge], **fields)


RED, GREEN, BLUE = (220, 30, 30), (30, 200, 30), (30, 30, 220)


def scene(seed, colours=(RED,), size=(120, 90)):
    """A grey picture with an ellipse of each colour, side by side, and its label map."""
    rng = np.random.default_rng(seed)
    width, height = size
    pixels = rng.normal(128, 6, (height, width, 3)).astype(np.uint8)
    labels = Image.new("L", size)
    lane = width / max(len(colours), 1)
    for index, place in enumerate(rng.permutation(len(colours)), start=1):
        x, y = (place + rng.uniform(0.4, 0.6)) * lane, rng.uniform(0.35, 0.65) * height
        across, down = lane * rng.uniform(0.25, 0.38), height * rng.uniform(0.2, 0.3)
        ImageDraw.Draw(labels).ellipse((x - across, y - down, x + across, y + down), index)
    labels = np.array(labels)
    for index, colour in enumerate(colours, start=1):
        pixels[labels == index] = colour
    return pixels, labels


def example(seed=0, colours=(RED,), which=1):
    pixels, labels = scene(seed, colours)
    return pgma.Example(pixels, labels == which)


def iou(one, other):
    return (one & other).sum() / max((one | other).sum(), 1)


def save(array, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


def labelled_folder(root, classes=8, images=24):
    """images/ and masks/, each image with two of `classes` hues."""
    hues = [colorsys.hsv_to_rgb(index / classes, 0.9, 230) for index in range(classes)]
    for number in range(images):
        first = number % classes
        chosen = [first, (first + 1 + number // classes % (classes - 1)) % classes]
        pixels, labels = scene(number, [hues[index] for index in chosen])
        save(pixels, root / "images" / f"{number}.png")
        save(np.array([0, *np.add(chosen, 1)], np.uint8)[labels], root / "masks" / f"{number}.png")
    (root / "classes.txt").write_text("".join(f"hue {index}\n" for index in range(classes)))
    return root


def in_two_processes(*arguments):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    subprocess.run(
        [*launch, "--local-addr=127.0.0.1", "--nproc-per-node=2", *arguments], check=True
    )
