"""Telling everyday photos, which the decoder knows well, from scans, specimens and aerial views."""

from collections.abc import Sequence
from functools import cache

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from pgma.backbones import DinoV2
from pgma.data.pictures import Picture
from pgma.predict.encoder import Encoder
from pgma.storage.loading import shipped_file

# The regression, from training/train_everyday.py, reads this network's class token.
NETWORK, LAYER = "vit_small_patch14_dinov2.lvd142m", "visual.global"


@cache
def _regression() -> dict[str, Tensor]:
    return load_file(shipped_file("everyday"))


def class_tokens(encoder: Encoder, pictures: Sequence[Picture]) -> Tensor:
    """(N, C) unit vectors."""
    with torch.no_grad():
        return F.normalize(encoder(pictures, [LAYER])[LAYER].flatten(1).float().cpu())


def are_far_from_everyday(encoder: Encoder, pictures: Sequence[Picture]) -> bool:
    """Whether the pictures are so on the whole. On another backbone it cannot tell, and says no."""
    backbone = encoder.model.backbones["visual"]
    if not isinstance(backbone, DinoV2) or backbone.name != NETWORK or backbone.config:
        return False
    return bool(F.linear(class_tokens(encoder, pictures), **_regression()).mean() > 0)
