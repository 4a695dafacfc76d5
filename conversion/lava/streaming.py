"""Streams inputs and outputs through a running Lava graph, one tick (Lava time step) at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.resources import CPU
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.io.extractor import Extractor
from lava.proc.io.injector import Injector

from spikeloom.base.arrays import Array
from spikeloom.conversion.lava.graph import ProcessGraph

_TICKS_IN_FLIGHT = 2


def _relay_model(process: type, received: type, sent: type) -> type:
    """Build a model of an Injector or an Extractor. Lava's own send float64, on which a fixed-point Sparse fails.

    One that sends uint8 turns whatever it receives into spikes.
    """

    class RelayModel(PyLoihiProcessModel):
        in_port: Any = LavaPyType(PyInPort.VEC_DENSE, received)
        out_port: Any = LavaPyType(PyOutPort.VEC_DENSE, sent)

        def run_spk(self) -> None:
            values = self.in_port.recv()
            self.out_port.send((values != 0).view(np.uint8) if sent is np.uint8 else values)

    model: type = implements(proc=process, protocol=LoihiProtocol)(requires(CPU)(RelayModel))
    return model


class GraphFeed:
    """Attaches to a graph's inputs and outputs. `models` goes in the run configuration."""

    def __init__(self, graph: ProcessGraph) -> None:
        self._injectors = {name: Injector(ports[0].shape, _TICKS_IN_FLIGHT) for name, ports in graph.inputs.items()}
        self._extractors = {name: Extractor(port.shape, _TICKS_IN_FLIGHT) for name, port in graph.outputs.items()}
        self.models = dict(graph.models)
        value_type, spike_type = (np.int16, np.uint8) if graph.is_narrow else (np.int32, np.int32)
        injecting = _relay_model(Injector, value_type, value_type)
        extracting = _relay_model(Extractor, spike_type, np.int32 if graph.gives_values else np.uint8)
        for name, injector in self._injectors.items():
            injector.out_port.connect(graph.inputs[name])
            self.models[injector] = injecting
        for name, extractor in self._extractors.items():
            graph.outputs[name].connect(extractor.in_port)
            self.models[extractor] = extracting
        self.process_count = len(graph.processes) + len(self._injectors) + len(self._extractors)
        self._root = next(iter(self._injectors.values()))

    def compile(self, run_config: Any) -> Any:
        return self._root.compile(run_config, {"pypy_channel_size": _TICKS_IN_FLIGHT})

    def start(self, executable: Any, ticks: int) -> None:
        self._root.create_runtime(executable=executable)
        self._root.run(RunSteps(ticks, blocking=False))

    def exchange(self, fed: Mapping[str, Array]) -> dict[str, Array]:
        """Send `[ticks, values]` to every input, and return as many ticks from every output."""
        ticks = len(next(iter(fed.values())))
        received: dict[str, list[Array]] = {name: [] for name in self._extractors}
        for tick in range(ticks + 1):  # sending one tick ahead keeps the processes busy
            for name, injector in self._injectors.items() if tick < ticks else ():
                injector.send(fed[name][tick])
            for name, extractor in self._extractors.items() if tick else ():
                received[name].append(extractor.receive())
        return {name: np.stack(values) for name, values in received.items()}

    def stop(self) -> None:
        self._root.wait()
        self._root.stop()
