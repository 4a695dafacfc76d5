"""Choosing a PyTorch device."""

import os

import torch

from spikeloom.base.errors import InputError, UnavailableError
from spikeloom.base.launch import is_one_of_several


def usable_device(name: str) -> torch.device:
    """Under torchrun, `cuda` is the worker's own GPU."""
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
