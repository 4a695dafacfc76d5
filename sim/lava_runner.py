"""Work that is sent to a Lava worker: a spiking stage, or a product through sparse synapses."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import scipy.sparse

from spikeloom.base.arrays import Array
from spikeloom.base.errors import CheckFailedError, InputError
from spikeloom.conversion.formats import VALUE_MAX
from spikeloom.conversion.serialization import encode
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stages.stage import Record, Runner
from spikeloom.sim.supervisor import Worker

MAX_EDGE_SYNAPSES = 2_000_000


class LavaRunner(Runner):
    """Runs exactly `samples` samples in a Lava worker. `driver` names a `drivers.Driver` as `module:Class`.

    Lava runs only from the first sample to the last.
    """

    def __init__(
        self, stage: SpikingStage, driver: str, samples: int, width: int, python: str | None = None, **options: Any
    ) -> None:
        self.width = width
        self._stage = stage
        self._samples = samples
        self._done = 0
        content, arrays = encode(stage)
        job = {"stage": content, "driver": driver, "samples": samples, "width": width, "options": options}
        modules = sorted({type(population.neuron).__module__ for population in stage.populations})
        self._worker = Worker(job | {"kind": "serve", "modules": modules}, arrays, python)

    @contextmanager
    def running(self) -> Iterator["LavaRunner"]:
        with ExitStack() as self._cleanup:
            yield self

    def run(self, inputs: Mapping[str, Array]) -> Record:
        stage = self._stage
        samples = inputs[stage.inputs[0].name].shape[1]
        parts = []
        if not self._done:
            self._cleanup.enter_context(self._worker.running())
        for first in range(0, samples, self.width):
            sent = (inputs[s.name][:, first : first + self.width].astype(np.int16, copy=False) for s in stage.inputs)
            replies = self._worker.exchange((values.tobytes() for values in sent), len(stage.populations))
            parts.append([np.frombuffer(reply, np.uint8) for reply in replies])
        self._done += samples
        if self._done == self._samples:
            self._worker.exchange((), 1)
            self._worker.is_done = True
            self._cleanup.close()
        return Record(
            {
                p.name: np.concatenate([part.reshape(stage.steps, -1, p.slots, p.channels) for part in spikes], 1)
                for p, spikes in zip(stage.populations, zip(*parts, strict=True), strict=True)
            }
        )


class LavaSynapses:
    """A `SparseProduct` in Lava's own Sparse process."""

    def __init__(self, python: str | None) -> None:
        self._python = python
        self.synapses = 0

    def __call__(self, weights: scipy.sparse.csr_matrix, values: Array) -> Array:
        if weights.nnz > MAX_EDGE_SYNAPSES:
            raise InputError(
                f"aggregating on Lava would take {weights.nnz:,} synapses, above the limit {MAX_EDGE_SYNAPSES:,}; "
                "leave out --aggregate-on-lava"
            )
        if np.abs(values).max() > VALUE_MAX or (weights @ np.abs(values)).max() >= 2**31:
            raise CheckFailedError("the sums would pass Lava's 32 bits; leave out --aggregate-on-lava")
        arrays = {"weights": weights.data, "columns": weights.indices, "starts": weights.indptr, "values": values}
        with Worker({"kind": "multiply", "shape": weights.shape}, arrays, self._python).running() as worker:
            (sums,) = worker.exchange((), 1)
            worker.is_done = True
        self.synapses += weights.nnz
        return np.frombuffer(sums, np.int32).reshape(values.shape)
