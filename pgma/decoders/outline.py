"""What places an edge more finely than a backbone's grid."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pgma.decoders.blocks import Residual
from pgma.maps import resize, widen

GUIDE_WIDTH = 6
# The training images are few enough to learn by heart.
FEATURE_DROPOUT = 0.2
# Brings normalised features to the size of the other inputs.
FEATURE_SCALE = 0.3


def colours(pixels: Tensor) -> Tensor:
    """The maps that guide the edges."""
    return widen(pixels[:, :GUIDE_WIDTH])


def colour_evidence(probability: Tensor, guide: Tensor) -> Tensor:
    """Whether each pixel's colour is nearer the target's or the background's close by."""
    grid = [side // 2 for side in probability.shape[-2:]]
    distances = []
    for weight in (probability.square(), (1 - probability).square()):
        weighted = torch.cat([resize(guide, weight.shape[-2:]) * weight, weight], dim=1)
        local = F.avg_pool2d(resize(weighted, [max(side, 1) for side in grid]), 3, 1, 1)
        mean = resize(local[:, :-1] / (local[:, -1:] + 1e-3), guide.shape[-2:])
        distances.append((guide - mean).square().sum(dim=1, keepdim=True))
    return (distances[1] - distances[0]) / (distances[0] + distances[1] + 0.05)


class Outliner(nn.Module):
    """Adds to the edge stage what each quarter of a patch holds, and a wider view.

    Give it a middle layer. A late one knows classes, and learns to erase those it never saw.
    """

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        wide = 2 * width
        self.quarters = nn.Conv2d(channels, 4 * width, 1)
        self.inputs = nn.Conv2d(width + 2, wide, 3, padding=1)
        self.down = nn.Conv2d(width, wide, 3, stride=2, padding=1)
        self.blocks = nn.Sequential(
            *(Residual(nn.ReLU(), nn.Conv2d(wide, wide, 3, padding=1)) for _ in range(2))
        )
        self.up = nn.Conv2d(wide, width, 1)

    def forward(self, x: Tensor, logits: Tensor, features: Tensor) -> Tensor:
        """From the edge stage's maps and the coarse logits, a change to those maps."""
        y = self.down(x.relu())
        features = F.dropout2d(features, FEATURE_DROPOUT, self.training)
        quarters = F.pixel_shuffle(self.quarters(features) * FEATURE_SCALE, 2)
        logits = resize(logits, y.shape[-2:])
        maps = [resize(quarters, y.shape[-2:]), (logits / 2).tanh(), (logits / 4).tanh()]
        inputs = torch.cat(maps, dim=1).contiguous(memory_format=torch.channels_last)
        return resize(self.up(self.blocks(y + self.inputs(inputs)).relu()), x.shape[-2:])
