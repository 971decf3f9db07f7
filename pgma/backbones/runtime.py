"""Running a frozen network on a CPU through OpenVINO."""

import os
import tempfile
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pgma.backbones import kept
from pgma.errors import unknown_name
from pgma.hardware import multiplies_in_bf16
from pgma.progress import progress_bar

RUNTIME_VARIABLE = "PGMA_RUNTIME"
RUNTIMES = ("openvino", "torch")
TYPES = {torch.float32: "f32", torch.bfloat16: "bf16"}
# In fp32 the two runtimes differ by a few millionths.
TOLERANCE = 1e-3


def is_available() -> bool:
    """Whether this process may use OpenVINO."""
    chosen = os.environ.get(RUNTIME_VARIABLE) or "openvino"
    if chosen not in RUNTIMES:
        raise unknown_name(RUNTIME_VARIABLE, chosen, RUNTIMES)
    # Its threads do not survive a fork, and a child would wait for them for ever.
    return chosen == "openvino" and _first_process() == os.getpid()


@cache
def _first_process() -> int | None:
    # Some platforms have no build.
    return os.getpid() if find_spec("openvino") else None


@cache
def _openvino() -> Any:
    # Otherwise importing it, and each conversion, reports to a server and writes to ~/intel.
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    return openvino


@cache
def _core() -> Any:
    # Only ever one: a Core that dies leaves a freed signal stack, and the next signal crashes.
    return _openvino().Core()


class Converted:
    """A network as an OpenVINO graph, from one image to every layer.

    It is compiled for the layers that have been asked for so far, and leaves out the rest.
    """

    def __init__(self, graph: Any, weights: object = None) -> None:
        # OpenVINO reads weights in place, and does not keep their memory alive.
        self.graph, self._weights = graph, weights
        self._compiled: dict[tuple[torch.dtype, int], tuple[list[str], Any]] = {}
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return int(self.graph.input().shape[-1])

    def __call__(
        self, images: Tensor, layers: Collection[str], dtype: torch.dtype
    ) -> dict[str, Tensor]:
        """At least `layers`, each (B, C, h, w) and channels-last, from (B, 3, H, W) images."""
        ov, key = _openvino(), (dtype, torch.get_num_threads())
        with self._lock:
            names, compiled = self._compiled.get(key, ([], None))
            if missing := set(layers).difference(names):
                names = sorted({*names, *missing})
                compiled = self._compile(names, *key)
                self._compiled[key] = names, compiled
        maps = [
            images.new_empty(len(images), *list(x.shape)[1:], dtype=dtype) for x in compiled.outputs
        ]
        request = compiled.create_infer_request()
        # One at a time, so that an image's features never depend on its batch.
        for index, image in enumerate(images.detach().float().contiguous()):
            for port, each in zip(compiled.outputs, maps, strict=True):
                memory = each[index].view(torch.uint8).numpy()
                request.set_tensor(port, ov.Tensor(memory, port.shape, port.element_type))
            request.infer(image[None].numpy(), share_inputs=True, share_outputs=True)
        return {name: each.permute(0, 3, 1, 2) for name, each in zip(names, maps, strict=True)}

    def _compile(self, layers: list[str], dtype: torch.dtype, threads: int) -> Any:
        ov, graph = _openvino(), self.graph.clone()
        ops, kind = ov.opset13, getattr(ov.Type, TYPES[dtype])
        maps = [graph.output(_port(name)).get_node().input_value(0) for name in layers]
        # In this order a convolution's output is neither widened nor moved.
        outputs = [ops.transpose(ops.convert(each, kind), [0, 2, 3, 1]) for each in maps]
        options = {
            # Left to itself it would choose 16 bits wherever it can.
            "INFERENCE_PRECISION_HINT": kind if multiplies_in_bf16(torch.device("cpu")) else "f32",
            "INFERENCE_NUM_THREADS": threads,
            # Pinned, every process would crowd onto the first cores.
            "ENABLE_CPU_PINNING": False,
        }
        return _core().compile_model(ov.Model(outputs, graph.get_parameters()), "CPU", options)


def converted(identity: object, name: str, size: int, make: Callable[[], nn.Module]) -> Converted:
    """The module that `make` gives, from a (1, 3, size, size) image to maps by name, converted.

    The result is kept on disk under `identity`, and then `make` is not called.
    """
    identity = [identity, _openvino().__version__]
    if found := _recall(identity):
        return found
    with progress_bar() as progress:
        task = progress.add_task(f"Preparing {name} for this CPU, once", total=3)
        module = make()
        image = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
        expected = module(image)
        graph = _trace(module, image, list(expected))
        progress.advance(task)
        maps = Converted(graph)(image, expected, torch.float32)
        for layer, exact in expected.items():
            if not (maps[layer] - exact).norm() <= TOLERANCE * exact.norm():
                raise RuntimeError(f"its layer {layer} came out differently")
        progress.advance(task)
        _keep(identity, graph)
    # Weights that are mapped from a file take no memory of their own.
    return _recall(identity) or Converted(graph)


def _port(layer: str) -> str:
    return f"layer:{layer}"


def _trace(module: nn.Module, image: Tensor, layers: list[str]) -> Any:
    program = torch.export.export(module, (image,))
    graph = _openvino().convert_model(program, input=[list(image.shape)], share_weights=False)
    for port, layer in zip(graph.outputs, layers, strict=True):
        port.add_names({_port(layer)})
    return graph


def _recall(identity: object) -> Converted | None:
    if (files := kept.recall(identity)) is None:
        return None
    ov = _openvino()
    weights = ov.Tensor(files["bin"].numpy(), shared_memory=True)
    return Converted(_core().read_model(files["xml"].numpy().tobytes(), weights), files)


def _keep(identity: object, graph: Any) -> None:
    kept.forget_unused()
    # OpenVINO writes only to files, and reports a full disk as a RuntimeError.
    with suppress(OSError, RuntimeError):
        kept.folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=kept.folder()) as scratch:
            _openvino().save_model(graph, Path(scratch, "graph.xml"), compress_to_fp16=False)
            files = {x.suffix[1:]: np.fromfile(x, np.uint8) for x in Path(scratch).iterdir()}
        kept.keep(identity, {kind: torch.from_numpy(each) for kind, each in files.items()})
