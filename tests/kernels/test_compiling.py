"""Kernels compile once, in whichever process comes first."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np

import spikeloom
from spikeloom.kernels.records import Records, as_records
from spikeloom.sim import warm_up as engine_warm_up
from spikeloom.sim.kernels import run_population
from spikeloom.training.fused.tree_kernel import run_trees
from spikeloom.training.models.spikenet import warm_up as training_warm_up

SLOW_KERNEL = """
import sys, time
from numba.extending import intrinsic
from spikeloom.kernels.compiling import kernel

@intrinsic
def slowly(_, number):
    time.sleep(1)
    return number(number), lambda context, builder, signature, arguments: arguments[0]

@kernel
def double(number):
    return 2 * slowly(number)

if __name__ == "__main__":
    print(double(21), sum(double.stats.cache_misses.values()), "numba.np.arraymath" in sys.modules)
"""


def test_of_two_processes_one_compiles_and_the_other_only_loads(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_KERNEL)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    line = [sys.executable, "slow.py"]
    both = [subprocess.Popen(line, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in both) == ["42 0 False\n", "42 1 True\n"]


def test_the_warm_ups_compile_what_a_real_training_needs(run):
    trained = spikeloom.load(run)
    trees, _ = next(iter(trained.loader()))
    trained.model(trees).sum().backward()
    trained.spikes(trained.graph.ids[:2])
    engine_warm_up.warm_up()
    training_warm_up.warm_up()
    assert len(run_population.signatures) == len(run_trees.signatures) == 1


def test_records_keep_the_arrays_that_they_point_to():
    array = np.zeros(1)
    reference = weakref.ref(array)
    records = as_records([Records(1, np.zeros(1)), Records(1, array)])
    del array
    gc.collect()
    assert reference() is not None
    del records
    gc.collect()
    assert reference() is None
