"""A stage as custom Lava processes that take a batch of trees in every tick: the fast way through Lava.

Projections add no delay, so tick t is step t of the batch. Neurons return to rest after the last step.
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

from spikeloom.conversion import neuron
from spikeloom.conversion.formats import shift
from spikeloom.conversion.lava.graph import ProcessGraph
from spikeloom.conversion.network import Population, Projection, SpikingStage

_EXACT_IN_FLOAT32 = 2**24


def build_batched(stage: SpikingStage, batch: int) -> ProcessGraph:
    graph = ProcessGraph()
    for population in stage.populations:
        neurons = graph.processes[population.name] = BatchedNeurons(stage, population, batch)
        graph.models[neurons], graph.outputs[population.name] = BatchedNeuronsModel, neurons.s_out
        for number, projection in enumerate(population.projections):
            synapses = BatchedProjection(stage, population, projection, batch)
            graph.processes[f"projection {number} to {population.name}"] = synapses
            graph.models[synapses] = BatchedProjectionModel
            graph.connect(projection.source, synapses.s_in)
            synapses.a_out.connect(neurons.a_in)
    return graph


class BatchedProjection(AbstractProcess):
    def __init__(self, stage: SpikingStage, population: Population, projection: Projection, batch: int) -> None:
        exact = np.float32 if stage.largest_sum(population, projection) < _EXACT_IN_FLOAT32 else np.float64
        fan_in, rows = stage.fan_in(population, projection), batch * population.slots
        super().__init__(weights=projection.weights.T.astype(exact), exponent=projection.exponent, fan_in=fan_in)
        self.s_in = InPort(shape=(rows * fan_in * projection.weights.shape[1],))
        self.a_out = OutPort(shape=(rows * population.channels,))


class BatchedNeurons(AbstractProcess):
    def __init__(self, stage: SpikingStage, population: Population, batch: int) -> None:
        super().__init__(population=population, steps=stage.steps)
        self.a_in = InPort(shape=(batch * population.slots * population.channels,))
        self.s_out = OutPort(shape=self.a_in.shape)


@implements(proc=BatchedProjection, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class BatchedProjectionModel(PyLoihiProcessModel):
    s_in: Any = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    a_out: Any = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self) -> None:
        weights, fan_in = self.proc_params["weights"], self.proc_params["fan_in"]
        values = self.s_in.recv().astype(weights.dtype).reshape(-1, fan_in, len(weights))
        sums = (values.sum(1) if fan_in > 1 else values[:, 0]) @ weights
        self.a_out.send(shift(sums.astype(np.int32), self.proc_params["exponent"]).ravel())


@implements(proc=BatchedNeurons, protocol=LoihiProtocol)
@requires(CPU)
@tag("fixed_pt")
class BatchedNeuronsModel(PyLoihiProcessModel):
    a_in: Any = LavaPyType(PyInPort.VEC_DENSE, np.int32)
    s_out: Any = LavaPyType(PyOutPort.VEC_DENSE, np.uint8)

    def run_spk(self) -> None:
        population = self.proc_params["population"]
        current = self.a_in.recv().astype(np.int32, copy=False).reshape(-1, population.channels) + population.bias
        if (self.time_step - 1) % self.proc_params["steps"] == 0:
            self._state = neuron.initial_state(population.neuron, current.shape)
        spikes, _, self._state = neuron.step(population.neuron, self._state, current)
        self.s_out.send(spikes.view(np.uint8).ravel())
