"""A head that classifies each pixel."""

import math
from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn
from torch.nn.utils import skip_init

from pgma.fitting.base import Head, Track, View
from pgma.fitting.filters import COLOURS, WIDTH, filter_bank
from pgma.fitting.points import Points, draw_points
from pgma.maps import resize
from pgma.registry import HEADS

POINTS_A_VIEW, POINTS_A_STEP, VIEWS_A_STEP = 12_288, 1536, 2
LEARNING_RATE, WEIGHT_DECAY, WARM_UP = 5e-3, 0.05, 0.1
# Features are wide, and would learn the examples by heart before the pixels had a say.
FEATURE_SCALE, FEATURE_DROPOUT = 0.3, 0.3
# A step lights its points in this many ways, with contrast and colour that vary by so much.
LIGHTS, CONTRAST_JITTER, COLOUR_JITTER = 16, 0.25, 0.3
BAND_ROWS = 32


@HEADS.register("pixelwise")
class PixelwiseHead(Head):
    """A small perceptron on each pixel's filter responses and upsampled features.

    It learns from scattered pixels, which takes fewer and cheaper steps than crops do. By default
    the number of `steps` grows with the examples.
    """

    feature_moments: Tensor
    filter_moments: Tensor

    def __init__(
        self, *, channels: int, targets: int, width: int = 32, steps: int | None = None
    ) -> None:
        super().__init__(channels=channels, targets=targets)
        self.steps = steps
        self.reduce = skip_init(nn.Linear, channels, width)
        self.context = skip_init(nn.Conv2d, width, width, 3, padding=1)
        self.quarters = skip_init(nn.Conv2d, width, 4 * width, 1)
        self.classify = nn.Sequential(
            skip_init(nn.Linear, width + WIDTH, 2 * width),
            nn.GELU(),
            skip_init(nn.Linear, 2 * width, 2 * width),
            nn.GELU(),
            skip_init(nn.Linear, 2 * width, targets),
        )
        # The mean, then the standard deviation, over the examples.
        self.register_buffer("feature_moments", torch.ones(2, channels))
        self.register_buffer("filter_moments", torch.ones(2, WIDTH))

    def forward(self, features: Tensor, images: Tensor) -> Tensor:
        maps = self._embed(self._standard(features.permute(0, 2, 3, 1)))
        embedded = resize(maps, images.shape[-2:]).permute(0, 2, 3, 1)
        mean, spread = self.filter_moments
        filters = filter_bank(images).permute(0, 2, 3, 1)
        # Band by band, the work stays in a CPU's cache.
        bands = zip(*(each.split(BAND_ROWS, dim=1) for each in (embedded, filters)), strict=True)
        logits = [self._logits(own, (raw - mean) / spread) for own, raw in bands]
        return torch.cat(logits, dim=1).permute(0, 3, 1, 2)

    def _standard(self, features: Tensor) -> Tensor:
        mean, spread = self.feature_moments
        return (features - mean) * (FEATURE_SCALE / spread)

    def _embed(self, features: Tensor, kept: Tensor | float = 1.0) -> Tensor:
        """From standardised (B, h, w, C) features, (B, width, 2h, 2w) maps."""
        x = F.linear(features, self.reduce.weight * kept, self.reduce.bias).permute(0, 3, 1, 2)
        x = x + self.context(F.gelu(x))
        quarters = F.pixel_shuffle(self.quarters(x), 2)
        return resize(x, quarters.shape[-2:]) + quarters

    def _logits(self, embedded: Tensor, filters: Tensor) -> Tensor:
        # Squashed, since a glare or a black border gives responses far beyond any example's.
        squashed = (filters.to(embedded.dtype) / 2).tanh() * 2
        return self.classify(torch.cat([embedded, squashed], dim=-1)).float()

    def fit(
        self,
        views: Iterable[View],
        generator: torch.Generator,
        *,
        warm: bool,
        effort: float,
        track: Track,
    ) -> None:
        features, drawn = [], []
        # Each point holds a truth for every target, so many targets get fewer points.
        count = max(POINTS_A_VIEW // math.ceil(self.targets / 8), 2 * POINTS_A_STEP)
        for view in views:
            features.append(view.features.permute(1, 2, 0))
            drawn.append(draw_points(view, count, generator))
        points = Points(*map(torch.stack, zip(*drawn, strict=True)))
        if not warm:
            self._start(features, points.filters, generator)
        features = [self._standard(each).to(each.dtype) for each in features]

        steps = math.ceil(effort * (self.steps or _steps(len(features))))
        optimizer = torch.optim.AdamW(
            self.parameters(), betas=(0.9, 0.98), weight_decay=WEIGHT_DECAY, fused=True
        )
        batches = _batches(points, generator)
        for step in track(range(steps)):
            rate = min((step + 1) / WARM_UP, (steps - step) / (1 - WARM_UP), steps) / steps
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * rate
            chosen, batch = next(batches)
            logits = self._at_points(torch.stack([features[i] for i in chosen]), batch, generator)
            optimizer.zero_grad()
            _loss(logits, batch).backward()
            optimizer.step()
        optimizer.zero_grad()

    @torch.no_grad()
    def _start(self, features: list[Tensor], filters: Tensor, generator: torch.Generator) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                bound = layer.weight[0].numel() ** -0.5
                for each in layer.parameters():
                    each.uniform_(-bound, bound, generator=generator)
        self.reduce.weight *= FEATURE_SCALE
        cells = torch.cat([each[::2, ::2].flatten(0, 1) for each in features]).float()
        for moments, values, floor in (
            (self.feature_moments, cells, 1e-3),
            (self.filter_moments, filters.flatten(0, 1), 1e-2),
        ):
            spread, mean = torch.std_mean(values, dim=0, correction=0)
            moments.copy_(torch.stack([mean, spread + floor]))

    def _at_points(self, features: Tensor, points: Points, generator: torch.Generator) -> Tensor:
        """(B, N, T) logits, with some features dropped and the points relit."""
        mean, spread = self.filter_moments
        filters = rearrange(points.filters / spread, "b (l n) c -> b l n c", l=LIGHTS)
        noise = torch.randn(len(filters), LIGHTS, 1, 1 + COLOURS // 2, generator=generator)
        filters = filters * (noise[..., :1] * CONTRAST_JITTER).exp() - mean / spread
        # A colour shifts alike at both its scales.
        shift = repeat(noise[..., 1:], "b l n (k c) -> b l n (k 2 c)", c=3)
        filters[..., :COLOURS] += shift * COLOUR_JITTER
        kept = torch.rand(self.channels, generator=generator) > FEATURE_DROPOUT
        with torch.autocast("cpu", enabled=features.dtype == torch.bfloat16, cache_enabled=False):
            maps = self._embed(features, kept / (1 - FEATURE_DROPOUT))
            embedded = F.grid_sample(
                maps.float(), points.places[:, None], padding_mode="border", align_corners=False
            )
            return self._logits(embedded[:, :, 0].mT, filters.flatten(1, 2))


def _steps(views: int) -> int:
    return max(min(60 + 15 * views, 400), 6 * views)


def _batches(points: Points, generator: torch.Generator) -> Iterator[tuple[list[int], Points]]:
    """Endless batches: a few views in turn, and a run of each one's points."""
    while True:
        for chosen in torch.randperm(len(points.truth), generator=generator).split(VIEWS_A_STEP):
            count = POINTS_A_STEP // len(chosen)
            start = int(torch.randint(points.truth.shape[1] - count, (), generator=generator))
            yield chosen.tolist(), Points(*(x[chosen, start : start + count] for x in points))


def _loss(logits: Tensor, points: Points) -> Tensor:
    """Cross-entropy that leans to the rarer pixels, and dice as over the whole images."""
    truth, weights, found = points.truth, points.weights, logits.sigmoid()
    entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none")
    both, either = ((x * weights).sum(dim=(0, 1)) for x in (found * truth, found + truth))
    dice = 1 - 2 * both / either.clamp(min=1e-6)
    return (entropy * weights.sqrt()).sum() / weights.sqrt().sum().clamp(min=1e-6) + dice.mean()
