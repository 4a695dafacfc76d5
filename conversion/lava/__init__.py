"""Lava process graphs. Importing this package imports Lava 0.10.0, on any supported Python."""

import dataclasses
import importlib
import multiprocessing
from functools import partial
from typing import Any
from unittest import mock

_dataclass = dataclasses.dataclass


def _hashable_encoder(cls: Any = None, **options: Any) -> Any:
    """Act as `dataclass`, but make Lava's ByteEncoder hashable, as Python 3.11 requires of a field's default."""
    if getattr(cls, "__name__", "") == "ByteEncoder":
        options["unsafe_hash"] = True
    return _dataclass(cls, **options)


# Lava sets the start method on import, which raises if anything has used multiprocessing before.
with (
    mock.patch.object(dataclasses, "dataclass", _hashable_encoder),
    mock.patch.object(multiprocessing, "set_start_method", partial(multiprocessing.set_start_method, force=True)),
):
    importlib.import_module("lava.magma.compiler.compiler")
    importlib.import_module("lava.magma.runtime.runtime")
