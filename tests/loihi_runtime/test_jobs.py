"""The sizes of jobs and the clock that limits them, on a board whose time is calculated."""

import numpy as np
import pytest

from spikeloom import BackendError
from spikeloom.conversion.wiring.limits import LIMITS, values_of
from spikeloom.loihi_runtime.board import Board
from spikeloom.loihi_runtime.deadline import JobClock, TimeLimits
from spikeloom.loihi_runtime.hardware import Chip, CouldNotRunError
from spikeloom.loihi_runtime.jobs import ChipRunner, JobPlan, Terms
from tests.loihi_runtime.test_fit import dense_stage

STAGE = dense_stage(3, 2)


class TimedChip(Chip):
    """It takes 20 s to load, and fails after so many `jobs`."""

    def __init__(self, folder, tick_seconds, jobs=None):
        super().__init__(Board(), None, folder=folder)
        self.tick_seconds, self.jobs, self.seconds = tick_seconds, jobs, []

    def _execute(self, order, arrays, clock):
        if len(self.seconds) == self.jobs:
            raise CouldNotRunError("cut off")
        job = order["job"]
        self.seconds.append(20 + (0 if job["is_held"] else job["ticks"] * self.tick_seconds))
        return {"board_seconds": self.seconds[-1]}, bytes(job["ticks"] * sum(read.size for read in job["reads"]))


def deploy_on(chip, samples):
    plan = JobPlan(STAGE, samples, Terms(2, None, values_of(LIMITS)))
    runner = ChipRunner(chip, plan)
    values = np.random.default_rng(0).integers(100, size=(4, samples, 1, 3))
    for first in range(0, samples, runner.width):
        runner.run({"x": values[:, first : first + runner.width]})
    return plan, [job.samples for job in runner.host_fed]


@pytest.mark.parametrize(("tick_seconds", "samples"), [(0.008, 20_000), (0.08, 2_000), (0.8, 200), (1.1, 200)])
def test_jobs_grow_to_suit_the_board_and_stay_in_the_limit(standin, tmp_path, tick_seconds, samples):
    chip = TimedChip(tmp_path, tick_seconds)
    plan, sizes = deploy_on(chip, samples)
    assert (sum(sizes), sizes[0]) == (samples, 32)  # 16 cycles of 5 ticks and an idle one take 68 s at 0.8 s a tick
    assert 80 < max(chip.seconds) < 120
    assert plan.estimate(tick_seconds) == pytest.approx(chip.seconds)


def test_a_deployment_goes_on_with_the_sizes_that_it_had_even_if_the_board_has_slowed(standin, tmp_path):
    whole = deploy_on(TimedChip(tmp_path / "whole", 0.08), 2_000)[1]
    with pytest.raises(CouldNotRunError):
        deploy_on(TimedChip(tmp_path, 0.08, jobs=4), 2_000)
    chip = TimedChip(tmp_path, 0.1)
    sizes = deploy_on(chip, 2_000)[1]
    assert (sizes[:4], sum(sizes), len(chip.seconds)) == (whole[:4], 2_000, len(sizes) - 3)
    assert sizes[4] < whole[4]


def test_compiling_and_queueing_count_against_the_wait_limit_alone(monkeypatch):
    monkeypatch.setattr("spikeloom.loihi_runtime.deadline.monotonic", iter([0, 50, 51, 95, 103, 0, 101]).__next__)
    queued = "srun: job 7 queued and waiting for resources\n"
    clock = JobClock(TimeLimits(10))
    clock.advance("")
    clock.is_compiled = True
    for log in "", queued, f"{queued}srun: job 7 has been allocated resources\n":
        clock.advance(log)
    assert clock.board_seconds == 9
    with pytest.raises(BackendError, match="still in SLURM's queue, at the --wait-limit of 100 s"):
        JobClock(TimeLimits(10)).advance(queued)
