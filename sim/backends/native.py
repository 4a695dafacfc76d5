"""The back end that needs nothing beyond the package."""

from contextlib import AbstractContextManager, nullcontext

from spikeloom.conversion.stages.spiking import SpikingStage
from spikeloom.conversion.stages.stage import Runner
from spikeloom.sim.backends.backend import Backend
from spikeloom.sim.native import native_runner


class NativeBackend(Backend):
    name = "native"

    def start(self, stage: SpikingStage, samples: int, python: str | None) -> AbstractContextManager[Runner]:
        return nullcontext(native_runner(stage))
