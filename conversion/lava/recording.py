"""Feeding and reading a whole run at once, through Lava's ring buffers."""

from pathlib import Path
from typing import Any

import numpy as np
from lava.proc.io import sink, source

from spikeloom.base.arrays import Array


def replaying(values: Array, models: dict[Any, type]) -> Any:
    """Return an out-port that sends int32 `[ticks, values]`, and add its process's model to `models`."""
    buffer = source.RingBuffer(data=values.T)  # Lava puts time last
    models[buffer] = source.PySendModelFixed
    return buffer.s_out


class _SavingModel(sink.PyReceiveModelFixed):
    """A sink that saves its spikes to a file. `Var.get` moves about 30,000 values a second, which takes minutes."""

    def run_spk(self) -> None:
        super().run_spk()
        if self.time_step == self.data.shape[-1]:
            np.save(self.proc_params["file"], self.data.T != 0)


class Recorder:
    """Records so many `ticks` of an out-port in the working folder. Its process's model is added to `models`."""

    def __init__(self, port: Any, ticks: int, models: dict[Any, type]) -> None:
        buffer = sink.RingBuffer(shape=port.shape, buffer=ticks)
        self._file = buffer.proc_params["file"] = Path(f"spikes-{buffer.id}.npy").resolve()
        port.connect(buffer.a_in)
        models[buffer] = _SavingModel

    def spikes(self) -> Array:
        """Return uint8 `[ticks, neurons]`, once the run has ended."""
        spikes: Array = np.load(self._file).view(np.uint8)
        return spikes
