"""Telling a model's weights apart, drawing them anew, and carrying them into a larger model."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from pgma.decoders import ChannelMixer
from pgma.errors import PgmaError
from pgma.registry import Spec
from pgma.tasks import PairLike


def checksum(tensor: Tensor) -> str:
    """A short name for a tensor's bytes."""
    flat = tensor.detach().cpu().contiguous().flatten()
    return hashlib.sha256(flat.view(torch.uint8).numpy()).hexdigest()[:16]


def checksums(model: nn.Module) -> dict[str, str]:
    """A checksum of each weight after the backbones."""
    own = model.state_dict().items()
    return {name: checksum(each) for name, each in own if not name.startswith("backbones.")}


def learnt_weights(model: Any, state: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
    """A model's state dict, or another of it, without the backbones' weights that are unchanged."""
    learnt = dict(model.state_dict() if state is None else state)
    for role, backbone in model.backbones.items():
        if backbone.has_net:
            published = backbone.published().state_dict(prefix=f"backbones.{role}.net.")
            for name, weight in published.items():
                if torch.equal(learnt[name].cpu(), weight.to(learnt[name].dtype)):
                    del learnt[name]
    return learnt


def still_as_drawn(model: Any) -> set[str]:
    """The weights that nothing has changed since the model was made."""
    return {name for name, own in checksums(model).items() if model.as_drawn.get(name) == own}


def is_untrained(model: Any) -> bool:
    """Whether no run of pgma's, and no loop of the user's, has changed the model."""
    return not model.trained_on and still_as_drawn(model) == model.as_drawn.keys()


def redraw(model: Any, seed: int) -> None:
    """Draw the weights that are still as they were first drawn again, from a seed."""
    if names := still_as_drawn(model):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            fresh = type(model)(model.recipe)
        model.load_state_dict(model.state_dict() | {x: fresh.state_dict()[x] for x in names})
        model.as_drawn = fresh.as_drawn


def extend(model: Any, pairs: Sequence[PairLike], backbones: Mapping[str, Spec]) -> Any:
    """`Model.extend`."""
    old = model.recipe
    for role in backbones.keys() & old.backbones.keys():
        raise PgmaError(f"{model.name} has a backbone in the role {role!r}: choose another role.")
    recipe = replace(
        old,
        backbones={**old.backbones, **backbones},
        pairs=[*old.pairs, *pairs],
        tasks={name: [*own, *pairs] for name, own in old.tasks.items()},
    )
    larger = type(model)(recipe).to(model.device, model.backbones["visual"].dtype)
    for role, backbone in model.backbones.items():
        # The copy shares the frozen form, which nothing can change, so that it loads only once.
        with model.autocast():
            backbone.frozen()
        larger.backbones[role] = copy.deepcopy(backbone)
    for role, layers in larger.backbones.read.items():
        for layer in sorted(layers - model.backbones.read.get(role, set())):
            larger.backbones[role].layer(layer)

    for mixer in larger.modules():
        if isinstance(mixer, ChannelMixer):
            for weight in mixer.channel_weights.values():
                nn.init.zeros_(weight)
    kept = model.state_dict(keep_vars=True)
    larger.load_state_dict(kept, strict=False)
    for name, weight in larger.named_parameters():
        weight.requires_grad_(kept.get(name, weight).requires_grad)
    larger.as_drawn = checksums(larger) if is_untrained(model) else larger.as_drawn | model.as_drawn
    larger.precision, larger.trained_on = model.precision, list(model.trained_on)
    return larger.train(model.training)
