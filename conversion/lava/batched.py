"""A spiking stage as custom Lava processes that each run a whole batch: the fast way through Lava.

Projections add no delay, so Lava's time step t is the network's. Neurons return to rest after the last step.
"""

from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires, tag
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol

from spikeloom.conversion.formats import shift
from spikeloom.conversion.lava.graph import ProcessGraph
from spikeloom.conversion.stages.spiking import Population, SpikingStage

_EXACT_IN_FLOAT32 = 2**24


def build_batched(stage: SpikingStage, batch: int) -> ProcessGraph:
    graph = ProcessGraph(is_narrow=True)
    for population in stage.populations:
        process = graph.processes[population.name] = BatchedPopulation(stage, population, batch)
        graph.outputs[population.name] = process.s_out
        ports = {}
        for number, projection in enumerate(population.forward_projections):
            graph.connect(projection.source, getattr(process, f"in{number}"))
            dtype = np.uint8 if projection.source in graph.processes else np.int16
            ports[f"in{number}"] = LavaPyType(PyInPort.VEC_DENSE, dtype)
        graph.models[process] = type("BatchedPopulationModel", (BatchedPopulationModel,), ports)
    return graph


class BatchedPopulation(AbstractProcess):
    """A population and its projections in one process, since Lava's overhead grows with processes and channels."""

    def __init__(self, stage: SpikingStage, population: Population, batch: int) -> None:
        weights = {
            p: p.weights.T.astype(np.float32 if stage.largest_sum(population, p) < _EXACT_IN_FLOAT32 else np.float64)
            for p in population.projections
        }
        super().__init__(population=population, weights=weights, steps=stage.steps, rows=batch * population.slots)
        for number, projection in enumerate(population.forward_projections):
            source = stage.signals[projection.source]
            setattr(self, f"in{number}", InPort(shape=(batch * source.slots * source.channels,)))
        self.s_out = OutPort(shape=(batch * population.slots * population.channels,))


@implements(proc=BatchedPopulation, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class BatchedPopulationModel(PyLoihiProcessModel):
    s_out: Any = LavaPyType(PyOutPort.VEC_DENSE, np.uint8)

    def run_spk(self) -> None:
        population, rows = self.proc_params["population"], self.proc_params["rows"]
        if (self.time_step - 1) % self.proc_params["steps"] == 0:
            self._state = population.neuron.initial_state((rows, population.channels))
        received = {p: getattr(self, f"in{n}").recv() for n, p in enumerate(population.forward_projections)}
        current = population.bias
        for projection, weights in self.proc_params["weights"].items():
            values = self._state.fired if projection.source == population.name else received[projection]
            values = values.reshape(rows, -1, weights.shape[0])
            pooled = values.sum(1, np.int16) if values.shape[1] > 1 else values[:, 0]
            current = current + shift((pooled.astype(weights.dtype) @ weights).astype(np.int32), projection.exponent)
        seen, self._state = population.neuron.step(self._state, current)
        self.s_out.send(seen.spikes.view(np.uint8).ravel())
