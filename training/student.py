"""One decoder that learns from the replay."""

import torch
from replay import Replay
from torch import Tensor

import pgma
from pgma.engine.losses import CrossEntropyLoss, DiceLoss, PresenceLoss
from pgma.engine.optimizers import MuonAdamW
from pgma.maps import resize

LOSSES = [(0.5, DiceLoss()), (0.5, CrossEntropyLoss()), (0.2, PresenceLoss(absent=0.2))]
WEIGHT_DECAY = 0.05
# A CUDA graph may be captured only once lazy set-up is over.
PLAIN_STEPS = 3


class Student:
    """`allowed` says which concepts it may learn from.

    A step is a few thousand small kernels. So on CUDA it is replayed as a graph, on a stream of
    its own, where it overlaps with other students' steps and with assembling the next episodes.
    """

    def __init__(self, model: pgma.Model, allowed: list[bool], batch: int, graphs: bool) -> None:
        self.model, device = model.train(), model.device
        self.allowed = torch.tensor([*allowed, False], device=device)
        self.optimizer = MuonAdamW(model.decoder.parameters(), weight_decay=WEIGHT_DECAY)
        self.rate = torch.zeros((), device=device)
        self.loss = torch.zeros(len(LOSSES), device=device)
        self.steps = 0
        self._places = torch.zeros(batch, dtype=torch.long, device=device)
        self._stream = torch.get_device_module(device).Stream()
        self._graphs, self._graph, self._plain = graphs, None, 0

    def learn(self, replay: Replay, steps: int, rate: float) -> None:
        """Start some steps. `wait` for them before the replay changes."""
        devices = torch.get_device_module(self.model.device)
        self.optimizer.param_groups[0].update(lr=self.rate, capturable=self._graphs)
        self._stream.wait_stream(devices.current_stream())
        with devices.stream(self._stream):
            self.rate.fill_(rate)
            chances = self.allowed[replay.concepts].float().expand(steps, -1)
            for places in chances.multinomial(len(self._places), replacement=True):
                self._places.copy_(places)
                if self._graphs and not self._graph and self._plain == PLAIN_STEPS:
                    self._graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(self._graph, stream=self._stream):
                        self._step(replay)
                if self._graph:
                    self._graph.replay()
                else:
                    self._step(replay)
                    self._plain += 1
        self.steps += steps

    def wait(self) -> None:
        torch.get_device_module(self.model.device).current_stream().wait_stream(self._stream)

    def _step(self, replay: Replay) -> None:
        *inputs, truth = (each[self._places].float() for each in replay.columns[:-1])
        count = len(self.model.channels)
        output = self.model.decode(inputs[:count], inputs[count:])
        target, valid = resize(truth, output.logits.shape[-2:]).unbind(dim=1)
        terms: Tensor = torch.stack([x * loss(output, target, valid) for x, loss in LOSSES])
        self.optimizer.zero_grad()
        terms.sum().backward()
        torch.nn.utils.clip_grad_norm_(self.model.decoder.parameters(), 1.0)
        self.optimizer.step()
        self.loss.lerp_(terms.detach(), 0.02)
