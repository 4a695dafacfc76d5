"""The part of a hardware run that only a chip can test: adapters, run configuration and probes.

It runs in the Lava worker. The graph between the adapters is the one that `lava-stock` runs on the CPU.
"""

import importlib
from typing import Any

import numpy as np

from spikeloom.base.errors import BackendError, UnavailableError
from spikeloom.conversion.lava.graph import ProcessGraph
from spikeloom.conversion.lava.stock import GRADED_BITS
from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.sim.drivers import StockDriver


class LoihiDriver(StockDriver):
    def __init__(self, stage: SpikingStage, samples: int, width: int, board: dict[str, Any], **wiring: Any) -> None:
        _choose_board(**board)
        super().__init__(stage, samples, width, **wiring)

    def adapted(self, graph: ProcessGraph) -> ProcessGraph:
        adapters = importlib.import_module("lava.proc.embedded_io.spike")
        self._on_chip, outer = dict(graph.processes), ProcessGraph(dict(graph.processes))
        binary = {signal.name for signal in self.circuit.stage.inputs if not signal.graded}
        for name, ports in graph.inputs.items():
            adapter = adapters.PyToNxAdapter(
                shape=ports[0].shape, num_message_bits=0 if name in binary else GRADED_BITS
            )
            adapter.out.connect(ports)
            outer.processes[f"into {name}"], outer.inputs[name] = adapter, [adapter.inp]
        for name, port in graph.outputs.items():
            adapter = adapters.NxToPyAdapter(shape=port.shape, num_message_bits=0)
            port.connect(adapter.inp)
            outer.processes[f"out of {name}"], outer.outputs[name] = adapter, adapter.out
        return outer

    def compile(self) -> Any:
        from lava.magma.core.run_configs import Loihi2HwCfg

        profiler = importlib.import_module("lava.utils.loihi2_profiler")
        self._probes = [
            profiler.Loihi2Power(num_steps=self.ticks),
            profiler.Loihi2ExecutionTime(),
            profiler.Loihi2Activity(),
        ]
        executable = self.stream.compile(
            Loihi2HwCfg(callback_fxs=self._probes, exception_proc_model_map=self.stream.models)
        )
        self._require_neurocores()
        return executable

    def finish(self) -> dict[str, Any]:
        super().finish()
        power, time, activity = self._probes
        return {
            "ticks": self.ticks,
            "seconds": float(time.avg_time_per_step) * 1e-6 * self.ticks,
            "total_watts": float(np.mean(power.total_power)) if np.size(power.total_power) else float("nan"),
            "static_watts": float(np.mean(power.static_total_power)),
            "synaptic_ops": int(np.sum(activity.syn_ops)),
            "neuron_updates": int(np.sum(activity.dendrite_updates)),
        }

    def _require_neurocores(self) -> None:
        """Lava silently runs a process on the CPU if it finds no chip model of it."""
        neurocore_model = importlib.import_module("lava.magma.core.model.nc.model").AbstractNcProcessModel
        strays = {name: p for name, p in self._on_chip.items() if not issubclass(p.model_class, neurocore_model)}
        if strays:
            kinds = sorted({type(process).__name__ for process in strays.values()})
            advice = "; --fallback wires the network without it" if kinds == ["GradedReluVec"] else ""
            raise BackendError(
                f"Lava placed {len(strays)} processes on the CPU, the first being {next(iter(strays))}: "
                f"this installation has no chip model of {' or '.join(kinds)}{advice}"
            )


def _choose_board(
    partition: str | None, board: str | None, host: str | None, host_binary: str | None, generation: str
) -> None:
    """With no host named, the extension follows the environment, and nothing is contacted here."""
    from lava.utils import loihi

    chip = loihi.ChipGeneration(generation)
    try:
        if host:
            binary = {"host_binary_path": host_binary} if host_binary else {}
            loihi.use_ethernet_host(host_address=host, loihi_gen=chip, **binary)
        elif partition or board:
            loihi.use_slurm_host(partition=partition, board=board, loihi_gen=chip)
    except ValueError as error:
        raise UnavailableError(str(error)) from error
