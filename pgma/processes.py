"""Sharing work between the processes that torchrun starts."""

import atexit
import os
from typing import TypeVar

import torch
import torch.distributed as dist

Item = TypeVar("Item")


def join() -> tuple[int, int]:
    """This process's rank and the number of processes, joining torchrun's group if there is one."""
    if not dist.is_initialized():
        if not (dist.is_torchelastic_launched() and int(os.environ["WORLD_SIZE"]) > 1):
            return 0, 1
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(_leave)
    return dist.get_rank(), dist.get_world_size()


def _leave() -> None:
    # The group's threads abort the process if they outlive the interpreter.
    if dist.is_initialized():
        dist.destroy_process_group()


def own_share(items: list[Item]) -> list[Item]:
    """This process's run of the items. Each item is in just one."""
    rank, count = join()
    return items[rank * len(items) // count : (rank + 1) * len(items) // count]


def gather(items: list[Item]) -> list[Item]:
    """Every process's items, in rank order."""
    if (count := join()[1]) == 1:
        return items
    shares: list[list[Item]] = [[] for _ in range(count)]
    dist.all_gather_object(shares, items)
    return [item for share in shares for item in share]
