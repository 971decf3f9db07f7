"""From pictures to a model's inputs, with each picture passing each backbone once."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor

from pgma import __version__
from pgma.data.pictures import Picture
from pgma.files import digest
from pgma.hardware import Batcher, batch_size
from pgma.maps import stack
from pgma.models import Model
from pgma.models.backbones import Features
from pgma.models.plan import Plan, Values
from pgma.predict.cache import FeatureCache
from pgma.registry import split_spec
from pgma.tasks import Kind


@dataclass(frozen=True)
class Shot:
    """One example as a task reads it. `marks` is its mask, filled boxes or ones, shrunk.

    `known` is shrunk alike, or None if no pixel is unknown.
    """

    picture: Picture
    marks: Tensor
    kind: Kind
    known: Tensor | None = None


@dataclass(frozen=True)
class Prompt:
    """One target as a task reads it."""

    text: str | None
    shots: Sequence[Shot]


class Encoder:
    """Runs a model's backbones on pictures, through a cache if it has one."""

    def __init__(self, model: Model, cache: FeatureCache | None = None) -> None:
        self.model, self.cache = model, cache
        self._batcher = Batcher(batch_size(model.device))

    def prompt_inputs(self, plan: Plan, prompts: Sequence[Prompt]) -> Values:
        """The plan's inputs that come from a batch of prompts with equally many shots."""
        shots = [shot for prompt in prompts for shot in prompt.shots]
        features = self([shot.picture for shot in shots], plan.support_layers)
        marks = kinds = known = None
        if shots:
            marks = torch.stack([shot.marks for shot in shots]).unflatten(0, (len(prompts), -1))
            kinds = torch.tensor([shot.kind for shot in shots]).unflatten(0, (len(prompts), -1))
        if any(shot.known is not None for shot in shots):
            each_known = [torch.ones_like(x.marks) if x.known is None else x.known for x in shots]
            known = torch.stack(each_known).unflatten(0, (len(prompts), -1))
        text = [each.text for each in prompts if each.text is not None]
        return self.model.prompt_inputs(plan, features, marks, kinds, text, known)

    def query_inputs(self, plans: Sequence[Plan], pictures: Sequence[Picture]) -> Values:
        """The plans' inputs that come from a batch of queries."""
        layers = {layer for plan in plans for layer in plan.query_layers}
        return self.model.query_inputs(plans, self(pictures, layers))

    def sides(self, layers: Iterable[str]) -> dict[str, int]:
        """The input size of each backbone that these layers need."""
        backbones = self.model.backbones
        return {role: backbones[role].size for role in backbones.by_role(layers)}

    def __call__(self, pictures: Sequence[Picture], layers: Collection[str]) -> Features:
        """The pictures' (N, C, h, w) features, by full layer name."""
        features: Features = {}
        with self.model.autocast():
            for role, names in self.model.backbones.by_role(layers).items():
                found = self._encode(role, names, pictures)
                features |= {f"{role}.{name}": found[name] for name in names}
        return features

    def _encode(self, role: str, names: list[str], pictures: Sequence[Picture]) -> Features:
        backbone = self.model.backbones[role]
        learning = backbone.has_net and any(x.requires_grad for x in backbone.parameters())
        if self.cache is None or learning:
            batches = [
                x for _, x in self._batcher.run(pictures, lambda p: self._run(role, names, p))
            ]
            if len(batches) == 1:
                return batches[0]
            return {name: torch.cat([each[name] for each in batches]) for name in names}

        filed_as, every = self._filed_as(role), sorted({*names, *self.model.backbones.read[role]})
        distinct = {picture.key: picture for picture in pictures}
        found = {key: hit for key in distinct if (hit := self.cache.get(filed_as, key, names))}
        missing = [picture for key, picture in distinct.items() if key not in found]
        for batch, maps in self._batcher.run(missing, lambda p: self._run(role, every, p)):
            for index, picture in enumerate(batch):
                own = {name: rearrange(x[index], "c h w -> h w c") for name, x in maps.items()}
                found[picture.key] = self.cache.put(filed_as, picture.key, own)
        # A cache on disk gives fp16, which an autocast to bf16 refuses to stack.
        to = (backbone.device, backbone.frozen().dtype)
        stacked = {n: stack([found[each.key][n].to(*to) for each in pictures]) for n in names}
        return {name: each.permute(0, 3, 1, 2) for name, each in stacked.items()}

    def _run(self, role: str, names: list[str], pictures: Sequence[Picture]) -> Features:
        backbone = self.model.backbones[role]
        batch = torch.stack([picture.pixels(backbone.size) for picture in pictures])
        on_cuda = backbone.device.type == "cuda"
        batch = (batch.pin_memory() if on_cuda else batch).to(backbone.device, non_blocking=on_cuda)
        return dict(backbone(from_bytes(batch), names))

    def _filed_as(self, role: str) -> str:
        """A name for all that decides a backbone's features."""
        backbone = self.model.backbones[role]
        identity: list[object] = [split_spec(self.model.recipe.backbones[role])]
        # A release may decode the same file to other pixels.
        identity += [backbone.frozen().dtype, __version__]
        if backbone.has_net:
            # Sums tell fine-tuned weights apart, far sooner than a digest of them would.
            sums = [x.sum(dtype=torch.float32) for x in backbone.state_dict().values()]
            identity += torch.stack(sums).tolist() if sums else []
        return digest(identity)


def from_bytes(pixels: Tensor) -> Tensor:
    """(B, H, W, 3) bytes as a backbone takes them."""
    return rearrange(pixels, "b h w c -> b c h w") / 255
