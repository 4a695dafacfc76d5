"""What a sequence model should answer for its samples: a class for each, or real values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.base.errors import InputError
from spikeloom.graphs.samples import as_array, as_numbers


class Targets(NamedTuple):
    """The right answers, with a row for each sample, and the names of the model's outputs if they are known.

    A row of real values holds the outputs of one step after another if there are some for `each_step`.
    """

    rows: Array
    names: tuple[str, ...]
    each_step: bool = False


def read_classes(labels: Any, classes: Sequence[Any] | None, count: int) -> Targets:
    """Return each sample's position in `classes`, which texts need."""
    names = () if classes is None else tuple(map(str, as_array(classes, "classes").ravel().tolist()))
    if len(set(names)) < len(names):
        raise InputError("classes must name each of the model's outputs once, but a name is repeated")
    if labels is None:
        return Targets(np.zeros(0, np.int32), names)
    values = as_array(labels, "labels")
    if values.shape != (count,):
        raise InputError(
            f"labels must be {count:,} whole numbers from 0 on, or texts, one for each sample, not "
            f"{list(values.shape)}. Samples are [steps, samples, ...], so transpose them if the batch comes first"
        )
    if values.dtype.kind in "OSU" and all(isinstance(label, str | bytes) for label in values):
        texts = values.astype(str)
        if names or not np.char.isdecimal(texts).all():
            if not names:
                raise InputError(
                    "the labels are names, which do not say which output is which class; "
                    "give `classes`, with the name of each of the model's outputs in their order"
                )
            places = {name: place for place, name in enumerate(names)}
            if unknown := sorted(set(texts.tolist()) - set(places)):
                raise InputError(f"the label {unknown[0]!r} is none of the classes: {', '.join(names[:20])}")
            return Targets(np.array([places[text] for text in texts], np.int32), names)
    numbers = as_numbers(values, "labels").astype(np.float64)
    if not ((numbers >= 0) & (numbers < 2**31) & (numbers == np.rint(numbers))).all():
        raise InputError(
            f"labels must be {count:,} whole numbers from 0 on, or texts, one for each sample; real values are targets"
        )
    if names and numbers.max() >= len(names):
        raise InputError(f"labels must be whole numbers from 0 to {len(names) - 1}, as there are {len(names)} classes")
    return Targets(numbers.astype(np.int32), names)


def read_values(targets: Any, steps: int, count: int) -> Targets:
    """Read `[samples]`, `[samples, outputs]`, `[steps, samples]` or `[steps, samples, outputs]`, in that order."""
    values = as_numbers(targets, "targets").astype(np.float64)
    if not np.isfinite(values).all():
        raise InputError("targets hold NaN or infinite values")
    each_step = values.ndim > 2 or values.shape[:1] != (count,)
    if not values.size or values.ndim > 3 or (each_step and values.shape[:2] != (steps, count)):
        raise InputError(
            f"targets must be [{count}, outputs] for each sample, or [{steps}, {count}, outputs] for each step, "
            f"not {list(values.shape)}"
        )
    rows = (values.swapaxes(0, 1) if each_step else values).reshape(count, -1)
    outputs = rows.shape[1] // (steps if each_step else 1)
    return Targets(rows, ("value",) if outputs == 1 else tuple(f"value_{n}" for n in range(outputs)), each_step)
