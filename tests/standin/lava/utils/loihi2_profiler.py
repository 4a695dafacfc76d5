"""Importing this also gives Loihi2HwCfg its "chip models": the fixed-point CPU models, marked."""

import os

import numpy as np
from lava.magma.compiler.compiler_graphs import ProcGroupDiGraphs
from lava.magma.core.model.nc.model import AbstractNcProcessModel
from lava.magma.core.run_configs import Loihi2HwCfg
from lava.proc.embedded_io.spike import Adapter, AdapterModel


class Loihi2Power:
    def __init__(self, num_steps):
        self.readings = {"total_power": np.array([1.0, 2.0]), "static_total_power": 1.25}


class Loihi2ExecutionTime:
    def __init__(self):
        self.readings = {"avg_time_per_step": 50.0}


class Loihi2Activity:
    def __init__(self):
        self.readings = {"syn_ops": np.array([700, 300]), "dendrite_updates": np.array([40, 60])}


def _select(config, process, models):
    for probe in config.callback_fxs:  # only a probe that was handed over gets readings
        vars(probe).update(probe.readings)
    if isinstance(process, Adapter):
        return AdapterModel
    model = next(model for model in models if "fixed_pt" in model.tags)
    if type(process).__name__ == os.environ.get("STANDIN_LACKS"):
        return model
    return type(model.__name__, (model, AbstractNcProcessModel), {})


_find = ProcGroupDiGraphs._find_proc_models
ProcGroupDiGraphs._find_proc_models = lambda proc: [AdapterModel] if isinstance(proc, Adapter) else _find(proc)
Loihi2HwCfg.select = _select
