"""Sharing work between the processes that torchrun starts."""

import atexit
import os

import torch
from mmengine import dist
from torch import distributed

from pgma.hardware import choose_device


def join() -> tuple[int, int]:
    """This process's rank and the number of processes, joining torchrun's group if there is one."""
    launched = distributed.is_available() and distributed.is_torchelastic_launched()
    if launched and not distributed.is_initialized() and int(os.environ["WORLD_SIZE"]) > 1:
        # mmengine's `init_dist` works only with a GPU.
        if on_cuda := torch.cuda.is_available():
            torch.cuda.set_device(choose_device("cuda"))
        nccl = on_cuda and distributed.is_nccl_available()
        distributed.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo")
        atexit.register(_leave)
    return dist.get_dist_info()


def _leave() -> None:
    # The group's threads abort the process if they outlive the interpreter.
    if distributed.is_initialized():
        distributed.destroy_process_group()


def own_share[Item](items: list[Item]) -> list[Item]:
    """This process's run of the items. Each item is in just one."""
    rank, count = join()
    return items[rank * len(items) // count : (rank + 1) * len(items) // count]


def gather[Item](items: list[Item]) -> list[Item]:
    """Every process's items, in rank order."""
    join()
    return [item for share in dist.all_gather_object(items) for item in share]
