"""Workers that `torchrun` started, joined through `torch.distributed`."""

import atexit
import gc
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import psutil

# Imported later, as an optimiser does, this would hold the group for good. Its threads could then abort the exit.
import torch.distributed.nn

from spikeloom.base.errors import BackendError, SpikeloomError
from spikeloom.base.workers import Workers

distributed: Any = torch.distributed  # its stubs leave out the stores
_Value = TypeVar("_Value")
_PATIENCE = timedelta(hours=12)  # one worker may wait while another reads and builds features
_SECONDS_OF_SILENCE = 60


class _Group(Workers):
    def __init__(self) -> None:
        self.rank, self.count = distributed.get_rank(), distributed.get_world_size()

    def gather(self, value: _Value) -> list[_Value]:
        values: list[Any] = [None] * self.count
        distributed.all_gather_object(values, value)
        return values

    def from_lead(self, action: Callable[[], _Value]) -> _Value:
        outcome: list[Any] = [None]
        try:
            outcome = [action() if self.leads else None]
        except SpikeloomError as error:
            outcome = [error]
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], SpikeloomError):
            raise outcome[0]
        result: _Value = outcome[0]
        return result


@contextmanager
def process_group() -> Iterator[Workers]:
    """Join the workers' process group.

    The group lasts as long as the process, so that a program may take several steps, or bring its own group.
    """
    try:
        if not distributed.is_initialized():
            store, rank, count = next(distributed.rendezvous("env://", timeout=_PATIENCE))
            # torchrun's store outlives a restart, and still holds the addresses of the workers before.
            store = distributed.PrefixStore(f"spikeloom/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
            backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
            earlier = _connections()
            distributed.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=_PATIENCE)
            atexit.register(_leave)
            for descriptor in _connections() - earlier:
                _close_on_silence(descriptor)
        yield _Group()
    except RuntimeError as error:
        if not isinstance(error, distributed.DistError) and "gloo" not in str(error).lower():
            raise
        raise BackendError("a worker was lost; start them all again with --resume to go on") from error


def _connections() -> set[int]:
    return {found.fd for found in psutil.Process().net_connections("tcp") if found.raddr}


def _close_on_silence(descriptor: int) -> None:
    """Let the system tell a machine that is gone from one that is busy. Gloo would wait for both alike."""
    if sys.platform == "linux":
        with socket.socket(fileno=os.dup(descriptor)) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL:
                connection.setsockopt(socket.IPPROTO_TCP, option, _SECONDS_OF_SILENCE // 6)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 1000 * _SECONDS_OF_SILENCE)


def _leave() -> None:
    # An uncollected DistributedDataParallel would keep the group's threads, which abort the exit.
    gc.unfreeze()
    gc.collect()
    distributed.destroy_process_group()
