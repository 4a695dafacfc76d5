"""A driver whose neurons raise in mid-run."""

from spikeloom.sim.drivers import BatchedDriver


class RaisingDriver(BatchedDriver):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        model = self.stream.models[self.graph.processes["p0"]]
        run_step = model.run_spk

        def raise_at_second_step(self):
            if self.time_step == 2:
                raise ZeroDivisionError("a fault in the model")
            run_step(self)

        model.run_spk = raise_at_second_step
