"""mmengine's Runner, built from `pgma.train`'s settings.

Importing this registers all that a config of pgma's names.
"""

import logging
import math
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import DefaultSampler, InfiniteSampler
from mmengine.runner import Runner
from torch.utils.data import DataLoader, Dataset

from pgma import processes
from pgma.data.datasets import TrainingEpisodes
from pgma.engine.learner import Learner
from pgma.engine.loop import EpisodeLoop
from pgma.engine.metric import MeanIoU
from pgma.engine.optimizers import MuonAdamW
from pgma.engine.run_hook import RunHook
from pgma.engine.settings import Settings
from pgma.engine.stacked import collate_episodes
from pgma.engine.state_hook import StateHook

WARM_UP = 0.03


def default_optimizer(settings: Settings, learner: Learner) -> dict[str, Any]:
    """The config of an optimiser wrapper."""
    model = learner.model
    kind = {"type": MuonAdamW} if settings.optimizer == "muon" else {"type": "AdamW", "fused": True}
    scaled = model.device.type == "cuda" and model.compute_dtype == torch.float16
    return {
        "type": "AmpOptimWrapper" if scaled else "OptimWrapper",
        "optimizer": {**kind, "lr": settings.learning_rate, "weight_decay": settings.weight_decay},
        "clip_grad": {"max_norm": 5.0},
    }


def default_schedule(settings: Settings, steps: int) -> list[dict[str, Any]]:
    """The configs of the parameter schedulers."""
    if settings.schedule == "constant":
        return []
    warm = round(WARM_UP * steps)
    rise = [{"type": "LinearLR", "start_factor": 1 / warm, "end": warm}] if warm > 1 else []
    fall = {"type": "CosineAnnealingLR", "T_max": steps}
    return [each | {"by_epoch": False} for each in (*rise, fall)]


def make_runner(
    learner: Learner,
    train: Dataset[Any],
    val: Dataset[Any] | None,
    settings: Settings,
    run: RunHook,
    logs: Path,
    *,
    hooks: Sequence[Any],
    optim_wrapper: Any,
    param_scheduler: Any,
    visualizer: Any,
    workers: int,
    progress: bool,
) -> Runner:
    """A Runner that is ready to train. `settings` has its `steps`."""
    model, steps = learner.model, settings.steps or 0
    own = isinstance(train, TrainingEpisodes)
    pooled = isinstance(train, TrainingEpisodes) and bool(train.pool)
    sizes = [model.backbones[role].size for role in model.backbones.read]
    loader = DataLoader(
        train,
        settings.batch_size,
        sampler=InfiniteSampler(train, shuffle=pooled or not own, seed=settings.seed),
        num_workers=0 if pooled else workers,
        pin_memory=bool(workers) and model.device.type == "cuda",
        collate_fn=partial(collate_episodes, sizes=sizes),
    )
    validation: dict[str, Any] = {}
    if val is not None:
        sampler = DefaultSampler(val, shuffle=False, seed=settings.seed)
        validation = {
            "val_dataloader": DataLoader(val, sampler=sampler, collate_fn=collate_episodes),
            "val_cfg": {},
            "val_evaluator": {"type": MeanIoU},
        }
    interval = math.ceil(steps / settings.validations)
    if isinstance(optim_wrapper, Mapping):
        optim_wrapper = dict(optim_wrapper)  # The Runner takes entries out of it.
    if isinstance(visualizer, Mapping):
        visualizer = {"type": "Visualizer", **visualizer}
    runner = Runner(
        learner,
        str(logs),
        train_dataloader=loader,
        train_cfg={
            "type": EpisodeLoop,
            "max_iters": steps,
            "val_interval": interval,
            "progress": progress,
        },
        **validation,
        optim_wrapper=optim_wrapper or default_optimizer(settings, learner),
        param_scheduler=param_scheduler or default_schedule(settings, steps) or None,
        default_hooks={
            "checkpoint": None,
            "logger": {
                "type": "LoggerHook",
                "interval": min(interval, 10),
                "log_metric_by_epoch": False,
            },
            "state": StateHook(),
            "run": run,
        },
        custom_hooks=list(hooks),
        visualizer=visualizer,
        launcher="pytorch" if processes.join()[1] > 1 else "none",
        # Channel drop leaves some weights out of each step. The model is on its device already.
        cfg={"model_wrapper_cfg": {"find_unused_parameters": True, "device_ids": None}},
        log_processor={"by_epoch": False},
        log_level="ERROR",
        # mmengine shares a log between runs of one name that start in the same second.
        experiment_name=f"pgma-{uuid.uuid4().hex[:8]}",
        randomness={"seed": settings.seed},
        env_cfg={"mp_cfg": {"mp_start_method": torch.multiprocessing.get_start_method()}},
    )
    for handler in runner.logger.handlers:
        if isinstance(handler, logging.FileHandler):
            handler.setLevel(logging.INFO)
    return runner
