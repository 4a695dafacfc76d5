"""Connected Lava processes, with the ports that a host feeds and reads."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class ProcessGraph:
    """A graph of Lava processes, with its input and output ports.

    Attributes:
        processes: Every Lava process, by name.
        inputs: For each signal from the host, the in-ports that must all receive it.
        outputs: For each population or group, the out-port of its spikes.
        models: The process model of each process that is not Lava's own.
        is_narrow: The host sends int16 and reads bytes, where otherwise both are int32.
        gives_values: The outputs are numbers, not spikes.
    """

    processes: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, list[Any]] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)
    models: dict[Any, type] = field(default_factory=dict)
    is_narrow: bool = False
    gives_values: bool = False

    def connect(self, source: str, port: Any) -> None:
        """Connect `port` to the neurons named `source`, or to the host if no process has that name."""
        if source in self.processes:
            self.processes[source].s_out.connect(port)
        else:
            self.inputs.setdefault(source, []).append(port)
