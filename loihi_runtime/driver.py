"""The part of a hardware run that only a chip can test: adapters, run configuration and probes.

It runs in the Lava worker. The graph between the adapters is the one that `lava-stock` runs on the CPU. Ring
buffers feed and read it, as in the public runs that had probes.
"""

import importlib
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

import spikeloom.conversion.lava  # noqa: F401 (it makes Lava importable)
from spikeloom.base.arrays import Array
from spikeloom.base.errors import BackendError
from spikeloom.conversion.lava.recording import Recorder, replaying
from spikeloom.conversion.lava.stock import GRADED_BITS, build_stock
from spikeloom.conversion.serialization import decode
from spikeloom.conversion.wiring.parts import INPUT
from spikeloom.loihi_runtime.layout import Job, Read, holding, with_reads
from spikeloom.sim.drivers import reserve_descriptors


class ChipRun:
    """One job on the chip. `order` and `arrays` are as `Chip.run` sent them, and the environment names the board.

    Attributes:
        processes: Those that must be on the chip's neuron cores.
        adapters: Those between them and the host.
    """

    def __init__(self, order: Mapping[str, Any], arrays: Mapping[str, Array]) -> None:
        stage = decode(order["stage"], arrays)
        inputs = {signal.name: arrays[signal.name] for signal in stage.inputs}
        job = Job(**order["job"])
        reads = [Read(*read) for read in job.reads]
        circuit = job.circuit(stage)
        wiring = holding(circuit, inputs, job.copies) if job.is_held else circuit.wiring.side_by_side(job.copies)
        graph = build_stock(with_reads(wiring, reads), [read.name for read in reads])
        self._ticks = job.ticks
        self.processes = graph.processes
        self.adapters: list[Any] = []
        self._models: dict[Any, type] = {}
        self._recorders = [self._read(port) for port in graph.outputs.values()]
        if graph.inputs:
            self._feed(graph.inputs[INPUT], circuit.feed(inputs, job.copies, job.ticks)[INPUT], wiring.is_graded(INPUT))
        self._root = next(iter(self.processes.values()))

    def compile(self) -> None:
        """Compile the graph, which needs no board."""
        from lava.magma.core.run_configs import Loihi2HwCfg

        profiler = importlib.import_module("lava.utils.loihi2_profiler")
        self._probes = [
            profiler.Loihi2Power(num_steps=self._ticks),
            profiler.Loihi2ExecutionTime(),
            profiler.Loihi2Activity(),
        ]
        reserve_descriptors(len(self.processes) + 2 * len(self.adapters))
        self._root._log_config.level = logging.INFO  # as in Intel's notebooks; the driver then logs what it does
        configuration = Loihi2HwCfg(callback_fxs=self._probes, exception_proc_model_map=self._models)
        self._executable = self._root.compile(configuration)
        self._require_neurocores()

    def run(self) -> Array:
        """Take the board, and return what the reads sent, side by side: uint8 `[ticks, outputs]`."""
        from lava.magma.core.run_conditions import RunSteps

        self._root.create_runtime(executable=self._executable)
        self._root.run(RunSteps(self._ticks))
        return np.hstack([np.zeros((self._ticks, 0), np.uint8), *(recorder.spikes() for recorder in self._recorders)])

    def stop(self) -> dict[str, Any]:
        """Release the board and return the probes' readings. A short run can end before the first power sample."""
        self._root.stop()
        power, time, activity = self._probes
        has_power = np.size(power.total_power) and np.isfinite(power.total_power).all()
        return {
            "ticks": self._ticks,
            "seconds": float(time.avg_time_per_step) * 1e-6 * self._ticks,
            "total_watts": float(np.mean(power.total_power)) if has_power else None,
            "static_watts": float(np.mean(power.static_total_power)) if has_power else None,
            "synaptic_ops": int(np.sum(activity.syn_ops)),
            "neuron_updates": int(np.sum(activity.dendrite_updates)),
        }

    def _feed(self, ports: list[Any], values: Array, is_graded: bool) -> None:
        adapter = _adapters().PyToNxAdapter(shape=ports[0].shape, num_message_bits=GRADED_BITS if is_graded else 0)
        replaying(values, self._models).connect(adapter.inp)
        adapter.out.connect(ports)
        self.adapters.append(adapter)

    def _read(self, port: Any) -> Recorder:
        adapter = _adapters().NxToPyAdapter(shape=port.shape, num_message_bits=0)
        port.connect(adapter.inp)
        self.adapters.append(adapter)
        return Recorder(adapter.out, self._ticks, self._models)

    def _require_neurocores(self) -> None:
        """Raise if a process was placed on the CPU, as Lava silently does when it has no chip model."""
        neurocore_model = importlib.import_module("lava.magma.core.model.nc.model").AbstractNcProcessModel
        strays = {name: p for name, p in self.processes.items() if not issubclass(p.model_class, neurocore_model)}
        if strays:
            kinds = sorted({type(process).__name__ for process in strays.values()})
            raise BackendError(
                f"Lava placed {len(strays)} processes on the CPU, the first being {next(iter(strays))}: "
                f"this installation has no chip model of {' or '.join(kinds)}"
            )


def _adapters() -> Any:
    return importlib.import_module("lava.proc.embedded_io.spike")
