"""Choosing a PyTorch device, and drawing on it without changing the caller's random state."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from spikeloom.base.errors import InputError, UnavailableError
from spikeloom.base.launch import is_one_of_several


def usable_device(name: str) -> torch.device:
    """Return the named device, or refuse if it is not here. Under torchrun, `cuda` is the worker's own GPU."""
    if name == "cuda" and is_one_of_several():
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"device: '{name}' is not a PyTorch device; try cpu or cuda") from error
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UnavailableError(f"device {name} is not available: {str(error).splitlines()[0]}") from error
    return device


def own_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Restore the random generators of the CPU and of this device afterwards."""
    forked: AbstractContextManager[None]
    if device.type == "cpu":
        forked = torch.random.fork_rng([])
    else:
        forked = torch.random.fork_rng([device], device_type=device.type)
    return forked


def seed_device(device: torch.device, seed: int) -> None:
    """Seed only this device. `torch.manual_seed` would seed every GPU, also those that the caller uses."""
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)
    else:
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the draws on the CPU for a while, where every model gets its first weights."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def within_device_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(f"the device is out of memory; {remedy}, or --device cpu") from error
