"""Serialises networks and checkpoints as JSON and named arrays. Decoding builds only classes marked `stored`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array

_Class = TypeVar("_Class", bound=type)
_CLASSES: dict[str, type] = {}
_NAMES: dict[type, str] = {}
DESCRIPTIVE = {"optional": True, "descriptive": True}
"""The metadata of a field that changes no stored sample's spikes, and so no fingerprint."""


def stored(name: str) -> Callable[[_Class], _Class]:
    """Mark a dataclass as part of the file format. `name` and the names of its fields must then never change."""

    def mark(cls: _Class) -> _Class:
        _CLASSES[name] = cls
        _NAMES[cls] = name
        return cls

    return mark


def encode(root: object, for_fingerprint: bool = False) -> tuple[dict[str, Any], dict[str, Array]]:
    arrays: dict[str, Array] = {}

    def visit(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = value
            return {"array": path}
        if isinstance(value, scipy.sparse.csr_matrix):
            return {"sparse": visit((value.data, value.indices, value.indptr), path), "shape": list(value.shape)}
        if isinstance(value, tuple | list):
            return [visit(item, f"{path}.{place}") for place, item in enumerate(value)]
        if isinstance(value, dict):
            return {"mapping": {key: visit(item, f"{path}.{key}") for key, item in value.items()}}
        if type(value) in _NAMES:
            own = (f for f in dataclasses.fields(value) if not (for_fingerprint and "descriptive" in f.metadata))
            names = (field.name for field in own if not _is_left_out(value, field))
            fields = {name: visit(getattr(value, name), f"{path}.{name}") for name in names}
            return {"type": _NAMES[type(value)], **fields}
        return value

    return visit(root, _NAMES[type(root)]), arrays


def _is_left_out(value: object, field: dataclasses.Field[Any]) -> bool:
    """Return whether an optional field has its default. It is then not written, so fingerprints stay stable."""
    own = getattr(value, field.name)
    return "optional" in field.metadata and (own is None if field.default is None else own == field.default)


def decode(value: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(value, list):
        return tuple(decode(item, arrays) for item in value)
    if not isinstance(value, dict):
        return value
    if "array" in value:
        return arrays[value["array"]]
    if "sparse" in value:
        matrix = scipy.sparse.csr_matrix(decode(value["sparse"], arrays), tuple(value["shape"]), copy=True)
        matrix.check_format()
        return matrix
    if "mapping" in value:
        return {key: decode(item, arrays) for key, item in value["mapping"].items()}
    fields = {name: decode(item, arrays) for name, item in value.items() if name != "type"}
    return _CLASSES[value["type"]](**fields)
