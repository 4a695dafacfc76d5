"""One way to read a NIR graph, and how far it and the integer network are from each other and from the library."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from spikeloom.base.arrays import Array
from spikeloom.conversion.float_trace_neuron import AnyReset
from spikeloom.conversion.nir.layers import NirLayers

Spikes = Mapping[str, Array]


class Evidence(NamedTuple):
    """What the user gave with the file.

    Attributes:
        samples: `[steps, samples, channels]`.
        labels: One for each sample, or none.
        outputs: The exporting library's: `[steps, samples, outputs]`, or their sum over the steps.
    """

    samples: Array
    labels: Array
    outputs: Array | None

    @property
    def logits(self) -> Array | None:
        return self.outputs.sum(0, np.float64) if self.outputs is not None and self.outputs.ndim == 3 else self.outputs


class Result(NamedTuple):
    """The `logits`, the number of `spikes`, and the distance from the library's outputs step by step, if known."""

    logits: Array
    spikes: int
    step_error: float | None


@dataclass(frozen=True, eq=False)
class Interpretation:
    """A graph's layers at a step of `dt`, with a reset for each. `FloatStepper` explains `holds_back`."""

    layers: NirLayers
    evidence: Evidence
    dt: float
    resets: tuple[AnyReset, ...]
    holds_back: bool = False

    @property
    def reset(self) -> str:
        return ",".join(self.resets) if len(set(self.resets)) > 1 else self.resets[0]

    @property
    def options(self) -> str:
        return f"--dt {self.dt:g} --reset {self.reset}"

    @cached_property
    def result(self) -> Result:
        """What it gives on the samples, in float."""
        return self._read_out(self._run)

    @cached_property
    def mismatch(self) -> float:
        """The distance from the library's logits, without the output bias, which could hide a difference."""
        own, library = self.result.logits, self.evidence.logits
        assert library is not None
        if np.allclose(own, library, rtol=1e-5, atol=0):  # all that is left may be float32's rounding
            return 0.0
        bias = self.layers.silent_logits(len(self.evidence.samples))
        return distance(own - bias, library - bias)

    def differs_from(self, other: "Interpretation") -> bool:
        return self.result.spikes != other.result.spikes or bool((self.result.logits != other.result.logits).any())

    def compare(self, integer: Callable[[slice], Spikes]) -> tuple[float, float | None]:
        """Compare the integer network's spikes, `[steps, samples, neurons]` for a slice of the samples, step by step.

        Returns:
            The share of the spikes of either network that the other does not fire in the same step, and the distance
            of the outputs that the integer spikes give from the library's.
        """
        differing = fired = 0

        def counted(batch: slice) -> Iterator[Spikes]:
            nonlocal differing, fired
            found = integer(batch)
            for step, real in enumerate(self._run(batch)):
                differing += sum(int(np.count_nonzero(found[name][step] != real[name])) for name in real)
                fired += sum(int(np.count_nonzero(found[name][step] | real[name])) for name in real)
                yield {name: spikes[step] for name, spikes in found.items()}

        step_error = self._read_out(counted).step_error
        return float(differing / fired) if fired else 0.0, step_error

    def _run(self, batch: slice) -> Iterator[Spikes]:
        return self.layers.run(self.evidence.samples[:, batch], self.resets, self.holds_back)

    def _read_out(self, run: Callable[[slice], Iterable[Spikes]]) -> Result:
        samples, _, library = self.evidence
        has_steps = library is not None and library.ndim == 3
        logits, count, sizes = [], 0, np.zeros(3)

        def counted(spikes: Spikes) -> Spikes:
            nonlocal count
            count += sum(int(np.count_nonzero(fired)) for fired in spikes.values())
            return spikes

        for batch in self.layers.batches(samples):
            outputs = self.layers.outputs(map(counted, run(batch)))
            logits.append(outputs.sum(0))
            if library is not None and has_steps:
                sizes += _sizes(outputs, library[:, batch].astype(np.float64))
        return Result(np.concatenate(logits), count, _share(sizes) if has_steps else None)


def distance(first: Array, second: Array) -> float:
    """Return the L1 distance, as a share of the larger L1 norm."""
    return _share(_sizes(first, second))


def _sizes(first: Array, second: Array) -> Array:
    return np.array([np.abs(values).sum() for values in (first - second, first, second)])


def _share(sizes: Array) -> float:
    return float(sizes[0] / sizes[1:].max()) if sizes[0] else 0.0
