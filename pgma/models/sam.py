"""SAM 2.1, which outlines the object at some points or in a box."""

from functools import cache
from typing import NamedTuple

import torch
from einops import rearrange
from safetensors.torch import load_file
from torch import Tensor, nn

from pgma.backbones.weights import HUB, find_weights
from pgma.hardware import choose_dtype

REPOSITORY = "facebook/sam2.1-hiera-tiny"
CPU = torch.device("cpu")
_MEAN, _SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

type Embedding = list[Tensor]


class Outlines(NamedTuple):
    """Each of N prompts' three readings, such as a part, a larger part and the whole."""

    logits: Tensor  # (N, 3, side / 4, side / 4)
    scores: Tensor  # (N, 3): the IoU that SAM expects


class Sam(nn.Module):
    """SAM 2.1-tiny for images that are squeezed to `side` pixels a side, a multiple of 32."""

    def __init__(self, side: int, dtype: torch.dtype) -> None:
        from transformers import Sam2Config, Sam2Model

        super().__init__()
        # The default configuration is the tiny model's.
        config = Sam2Config(
            prompt_encoder_config={"image_size": side},
            vision_config={"backbone_feature_sizes": [[side // x] * 2 for x in (4, 8, 16)]},
        )
        with torch.random.fork_rng(devices=[]):
            self.net = Sam2Model(config).eval().requires_grad_(False)
        self.side, self.dtype = side, dtype

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.net.device.type, self.dtype, enabled=self.dtype.itemsize == 2)

    def encode(self, pixels: Tensor) -> Embedding:
        """From (side, side, 3) bytes, what every prompt on that image reads."""
        standard = (pixels / 255 - torch.tensor(_MEAN)) / torch.tensor(_SPREAD)
        with self._autocast():
            batch = rearrange(standard, "h w c -> 1 c h w").to(self.net.device)
            return list(self.net.get_image_embeddings(batch))

    def decode(
        self,
        embedding: Embedding,
        points: Tensor | None = None,
        labels: Tensor | None = None,
        boxes: Tensor | None = None,
    ) -> Outlines:
        """Outline N prompts: (N, P, 2) points, (N, 4) boxes or both, as fractions of the image.

        `labels` (N, P) are 1 for a point on the object, and 0 for one off it.
        """
        points, boxes = (None if x is None else x * self.side for x in (points, boxes))
        given = {"input_points": points, "input_labels": labels, "input_boxes": boxes}
        prompts = {k: x[None].to(self.net.device) for k, x in given.items() if x is not None}
        with self._autocast():
            found = self.net(image_embeddings=embedding, **prompts)
        return Outlines(found.pred_masks[0].float().cpu(), found.iou_scores[0].float().cpu())


@cache
def load_sam(side: int, device: torch.device = CPU, dtype: torch.dtype | None = None) -> Sam:
    """The pretrained model, by default at the precision "auto". First use downloads it."""
    weights = load_file(find_weights(HUB, REPOSITORY, "model.safetensors"))
    sam = Sam(side, dtype or choose_dtype("auto", device))
    # The file also holds the parts that track objects in video.
    sam.net.load_state_dict({name: weights[name] for name in sam.net.state_dict()})
    return sam.to(device)
