"""The module that mmengine's Runner steps: a model with its loss."""

import os
import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple, Self

import torch
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor, nn

from pgma.data.datasets import TrainingEpisodes
from pgma.decoders import Decoded
from pgma.engine.batches import LoadedEpisode
from pgma.engine.channel_drop import CHANNEL_DROP, ChannelDrop, Choice
from pgma.engine.pool import Pool
from pgma.engine.stacked import Reader, Row, Stack, send
from pgma.errors import PgmaError
from pgma.maps import resize
from pgma.models import Model, build
from pgma.models.plan import Values
from pgma.predict import Example, FeatureCache, Target
from pgma.predict.encoder import Encoder
from pgma.progress import progress_bar
from pgma.registry import LOSSES, Spec, split_spec
from pgma.storage import load
from pgma.transient import Transient

type Loss = Spec | Callable[[Decoded, Tensor, Tensor], Tensor]

PUBLISHED_LOSS = ({"type": "dice", "weight": 0.5}, {"type": "cross_entropy", "weight": 0.5})


class _Assembled(NamedTuple):
    """What the decoder takes for some episodes, and their (B, 2, H, W) truth."""

    channels: list[Tensor | None]
    extras: list[Tensor]
    truth: Tensor


class _Tools(NamedTuple):
    drop: ChannelDrop
    encoder: Encoder
    kept: FeatureCache
    pool: Pool | None = None


@MODELS.register_module()
class Learner(BaseModel):
    """Mixed precision is the model's own, so it works on a CPU too.

    - `model`: a model; what `pgma.load` takes; or `dict(type=recipe, ...)` for `pgma.build`.
    - `loss`: one or several, each a registered name, `dict(type=..., weight=...)` or a callable.
    - `tasks`: the weights of the channel drop. `cache`: a `FeatureCache`, or its folder.
    - `task_a_step`, `both_ways`: `pgma.train`'s settings of the same names.
    """

    def __init__(
        self,
        model: Model | str | Mapping[str, Any],
        loss: Loss | Sequence[Loss] = PUBLISHED_LOSS,
        tasks: Mapping[str, float] = CHANNEL_DROP,
        cache: FeatureCache | str | os.PathLike[str] | None = None,
        task_a_step: bool = False,
        both_ways: bool = False,
    ) -> None:
        super().__init__(data_preprocessor=_Untouched())
        if isinstance(model, Mapping):
            name, changes = split_spec(model)
            model = build(name, **changes)
        self.model = model if isinstance(model, Model) else load(model)
        if not any(each.requires_grad for each in self.model.parameters()):
            raise PgmaError(
                f"{self.model.name} has nothing to train: use a decoder with parameters."
            )
        self.task_a_step, self.both_ways = task_a_step, both_ways
        self.terms = [_term(each) for each in as_list(loss)]
        self.losses = nn.ModuleList(x for *_, x in self.terms if isinstance(x, nn.Module))
        cache = cache if cache is None or isinstance(cache, FeatureCache) else FeatureCache(cache)
        tools = ChannelDrop(self.model, tasks), Encoder(self.model, cache), cache or FeatureCache()
        # A copy for a moving average needs the weights alone.
        self._tools = Transient(_Tools(*tools))

    @property
    def tools(self) -> _Tools:
        assert self._tools.value is not None
        return self._tools.value

    def init_weights(self) -> None:
        """Keep the weights that the model came with."""

    def to(self, *arguments: Any, **options: Any) -> Self:
        """Stay on the model's device, where the Runner would take any GPU."""
        self.losses.to(self.model.device)
        return self

    def fill_pool(self, dataset: TrainingEpisodes, progress: bool) -> Pool:
        """Assemble a dataset's pool, whose indices are then the episodes of a batch."""
        pool = Pool(dataset.pool, self.tools.drop, self.tools.kept, dataset.seed)
        self._tools = Transient(self.tools._replace(pool=pool))
        self._flips = dataset.augment and self.model.decoder.mirrors
        with progress_bar(progress) as bar:
            for index in bar.track(range(len(dataset)), description="Assembling episodes"):
                pool.row(index)
        return pool

    def forward(self, episodes: Any, mode: str = "loss") -> Any:  # type: ignore[override]
        return self.loss(episodes) if mode == "loss" else self.predict(episodes)

    def loss(self, episodes: Stack | Sequence[Any]) -> dict[str, Tensor]:
        """The weighted terms, on the decoder's grid."""
        decoded, truths = [], []
        for channels, extras, truth in _joined(self.assemble(episodes)):
            decoded.append(output := self.model.decode(channels, extras))
            truths.append(resize(truth, output.logits.shape[-2:]))
        output = Decoded(*map(torch.cat, zip(*decoded, strict=True)))
        target, valid = torch.cat(truths).to(output.logits).unbind(dim=1)
        losses: dict[str, Tensor] = {}
        for name, weight, term in self.terms:
            losses[name] = losses.get(name, 0) + weight * term(output, target, valid)
        return losses

    def predict(self, episodes: Sequence[LoadedEpisode]) -> list[dict[str, Any]]:
        """Each episode's mask, by the calls that users make, for the task that is trained most."""
        outputs = []
        for each in episodes:
            masks: list[Any] = [mask == 1 for mask in each.masks] or [None] * len(each.support)
            target = Target(each.name, map(Example, each.support, masks, strict=True), each.text)
            segmenter = self.model.prompt(
                target,
                task=self.tools.drop.commonest,
                assume_present=bool((each.target == 1).any()),
                fit=False,
                cache=self.tools.kept,
            )
            mask = segmenter(each.query).mask()
            outputs.append({"name": each.name, "mask": mask, "target": each.target})
        return outputs

    def assemble(self, batch: Any) -> list[_Assembled]:
        """Draw each episode's task, and run those that share a plan together."""
        drop, pool = self.tools.drop, self.tools.pool
        rng = random.Random(random.getrandbits(64))
        given: tuple[Any, Any] = (batch, pool.values) if pool else self._readable(batch)
        episodes, read = given
        groups, choices, step = defaultdict(list), cache(drop.choices), rng.random()
        for each in episodes:
            among = pool.choices[each] if pool else choices(each.offer)
            choice = drop.draw(among, random.Random(step) if self.task_a_step else rng)
            shots = len(pool.episodes[each].episode.supports if pool else each.support)
            key = (choice.plan, choice.has, shots * bool(choice.has.kinds))
            groups[key].append((each, choice, drop.kept(choice, rng)))
        found = []
        for group in groups.values():
            members, (choice, *_), kept = zip(*group, strict=True)
            values, truth = read(members, choice)
            own = self._finish(choice, values, list(zip(*kept, strict=True)), truth)
            found.append(_flipped(own) if pool and self._flips and rng.random() < 0.5 else own)
        return found

    def _readable(self, batch: Stack | Sequence[Any]) -> tuple[list[Row], Reader]:
        """A batch's episodes, and what gives their inputs."""
        backbones = self.model.backbones
        if not isinstance(batch, Stack):
            batch = Stack.of(batch, max(backbones[role].size for role in backbones.read))
        rows = batch.both_ways() if self.both_ways else batch.rows
        return rows, Reader(batch, self.tools.encoder)

    def _finish(
        self, choice: Choice, values: Values, kept: Sequence[Sequence[bool]], truth: Tensor
    ) -> _Assembled:
        """`kept` says, for each channel, which of the episodes keep it."""
        nodes = [x if any(k) else None for x, k in zip(choice.plan.channels, kept, strict=True)]
        gates = send(torch.tensor(kept), truth.device)[..., None, None, None]
        channels = [
            maps if maps is None or all(own) else maps * gate
            for maps, own, gate in zip(self.model.compute(nodes, values), kept, gates, strict=True)
        ]
        return _Assembled(channels, self.model.compute(choice.plan.extras, values), truth)


class _Untouched(nn.Module):
    def forward(self, data: Any, training: bool = False) -> Any:
        return data


def as_list(loss: Any) -> list[Loss]:
    return list(loss) if isinstance(loss, list | tuple) else [loss]


def _term(loss: Loss) -> tuple[str, float, Callable[[Decoded, Tensor, Tensor], Tensor]]:
    """A loss's name in the log, its weight, and itself."""
    if callable(loss):
        return f"loss_{getattr(loss, '__name__', type(loss).__name__)}", 1.0, loss
    name, options = split_spec(loss)
    weight = options.pop("weight", 1.0)
    entry = LOSSES.find(name)
    made = LOSSES.build(name, **options) if isinstance(entry, type) else partial(entry, **options)
    return f"loss_{name}", weight, made


def _flipped(group: _Assembled) -> _Assembled:
    channels = [None if each is None else each.flip(-1) for each in group.channels]
    return _Assembled(channels, [each.flip(-1) for each in group.extras], group.truth.flip(-1))


def _joined(groups: Sequence[_Assembled]) -> list[_Assembled]:
    """The groups as one batch for the decoder, unless what it takes depends on their shots."""
    alike = defaultdict(list)
    for group in groups:
        alike[tuple(each.shape[1:] for each in group.extras)].append(group)
    return [own[0] if len(own) == 1 else _join(own) for own in alike.values()]


def _join(groups: Sequence[_Assembled]) -> _Assembled:
    def join(parts: Sequence[Tensor | None]) -> Any:
        if (like := next((each for each in parts if each is not None), None)) is None:
            return None
        sized = zip(parts, (len(group.truth) for group in groups), strict=True)
        return torch.cat([like.new_zeros(n, *like.shape[1:]) if x is None else x for x, n in sized])

    channels, extras, truths = zip(*groups, strict=True)
    return _Assembled(
        [join(each) for each in zip(*channels, strict=True)],
        [join(each) for each in zip(*extras, strict=True)],
        join(truths),
    )
