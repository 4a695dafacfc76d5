"""A driver whose neurons raise in mid-run."""

from spikeloom.conversion.lava.batched import BatchedNeuronsModel
from spikeloom.sim.drivers import BatchedDriver


class RaisingModel(BatchedNeuronsModel):
    def run_spk(self):
        if self.time_step == 2:
            raise ZeroDivisionError("a fault in the model")
        super().run_spk()


class RaisingDriver(BatchedDriver):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.stream.models[self.graph.processes["p0"]] = RaisingModel
