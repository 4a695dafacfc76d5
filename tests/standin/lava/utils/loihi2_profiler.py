"""Importing this also gives Loihi2HwCfg its "chip models": the fixed-point CPU models, marked."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from lava.magma.compiler.compiler_graphs import ProcGroupDiGraphs
from lava.magma.core.model.nc.model import AbstractNcProcessModel
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2HwCfg
from lava.proc.embedded_io.spike import ADAPTERS, BROKEN, Adapter, AdapterModel
from lava.proc.lif.models import PyLifResetModelBitAcc
from lava.proc.sparse.models import PySparseModelBitAcc

FAULT = os.environ.get("STANDIN_FAULT")


class Loihi2Power:
    def __init__(self, num_steps):
        self.readings = {"total_power": np.array([1.0, 2.0]), "static_total_power": 1.25}


class Loihi2ExecutionTime:
    def __init__(self):
        self.readings = {"avg_time_per_step": 50.0}


class Loihi2Activity:
    def __init__(self):
        self.readings = {"syn_ops": np.array([700, 300]), "dendrite_updates": np.array([40, 60])}


def _round_each_synapse(self):
    self.a_out.send(self.a_buff)
    received = self.s_in.recv()
    values = received if self.num_message_bits.item() else received != 0
    products = self.weights.astype(np.float64)
    exponent = self.proc_params["weight_exp"]
    products.data *= values[products.indices] * 2.0 ** (max(exponent, -8) if BROKEN == "exponent" else exponent)
    away_from_zero = np.sign(products.data) * np.floor(np.abs(products.data) + 0.5)
    products.data = np.rint(products.data) if BROKEN == "rounding" else away_from_zero  # rint takes halves to even
    self.a_buff = np.asarray(products.sum(1)).ravel().astype(np.int32)


def _send_negative_values(self):
    self.s_out.send(self.a_in.recv())


def _send_16_bits(self):
    self.s_out.send(self.a_in.recv().clip(0, 2**15 - 1))


def _wrap_potential(self, activation_in):
    PyLifResetModelBitAcc.subthr_dynamics(self, activation_in)
    self.v[self.v <= 1 - 2**23] = 2**23 - 1


BROKEN_METHODS = {
    ("relu", "GradedReluVec"): {"run_spk": _send_negative_values},
    ("sums", "GradedReluVec"): {"run_spk": _send_16_bits},
    ("floor", "LIFReset"): {"subthr_dynamics": _wrap_potential},
}


def _break(process):
    kind = type(process).__name__
    if BROKEN == "fork" and any(len(adapter.out.out_connections) > 1 for adapter in ADAPTERS):
        raise RuntimeError("an adapter has one connection")
    if BROKEN == "threshold" and kind == "LIF":
        process.dv.init = 4096 - 64
    if BROKEN == "leak" and kind == "LIFReset" and process.du.init:
        process.dv.init += 256
    if BROKEN == "sum" and kind == "LIFReset" and not process.du.init:
        process.du.init = 1024
    if BROKEN == "decay" and kind == "LIFReset":
        process.du.init += 256
    if BROKEN == "counter" and kind == "LIF" and not process.dv.init:
        process.dv.init = 1
    if BROKEN == "decays" and kind == "LIFReset" and process.du.init < 4094 and process.dv.init < 4095:
        process.du.init += 256
    if BROKEN == "vth" and kind == "LIFReset":
        process.vth.init %= 2**15
    if BROKEN == "bits" and kind == "Sparse":
        missing = 8 - process.proc_params["num_weight_bits"]
        process.proc_params.overwrite("weight_exp", process.proc_params["weight_exp"] - missing)
    if BROKEN == "held" and kind == "GradedVec":
        process.vth.init = 64


def _select(config, process, models):
    for probe in config.callback_fxs:  # only a probe that was handed over gets readings
        vars(probe).update(probe.readings)
    if isinstance(process, Adapter):
        return AdapterModel
    _break(process)
    model = next(model for model in models if "fixed_pt" in model.tags)
    if type(process).__name__ == os.environ.get("STANDIN_LACKS"):
        return model
    methods = {"run_spk": _round_each_synapse} if model.__name__ == PySparseModelBitAcc.__name__ else {}
    methods |= BROKEN_METHODS.get((BROKEN, type(process).__name__), {})
    return type(model.__name__, (model, AbstractNcProcessModel), methods)


def _connected(start):
    found, waiting = set(), [start]
    while waiting:
        if (process := waiting.pop()) not in found:
            found.add(process)
            waiting += [other.process for port in process.out_ports for other in port.out_connections]
            waiting += [other.process for port in process.in_ports for other in port.in_connections]
    return found


def _described(start):
    """Every value of every kind that the graph has on the chip."""
    found = defaultdict(set, adapters={len(ADAPTERS)})
    for process in _connected(start):
        kind = type(process).__name__
        if kind == "PyToNxAdapter":
            found["connections of an adapter"].add(len(process.out.out_connections))
        elif kind == "NxToPyAdapter":
            found["outputs of an adapter"].add(process.out.shape[0])
        elif kind != "RingBuffer":
            found["process"].add(kind)
            for name in "du", "dv", "vth", "bias_mant", "bias_exp", "num_message_bits", "weights":
                if hasattr(process, name):
                    values = getattr(process, name).init
                    found[name].update(np.unique(values.data if name == "weights" else values).tolist())
            for name in "reset_interval", "weight_exp", "sign_mode":
                if (value := process.proc_params.get(name)) is not None:
                    found[name].add(getattr(value, "name", value))
    return {kind: sorted(values) for kind, values in found.items()}


def _hang():
    """With a child that has left the process group, as a driver's `srun` may."""
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", Path.cwd()], start_new_session=True)
    time.sleep(600)


def _compile(process, *arguments):
    if FAULT == "compiler error":
        raise RuntimeError("the compiler found no room")
    if FAULT == "compiler hangs":
        _hang()
    return _compile_whole(process, *arguments)


def _take_board():
    names = "SLURM", "NOSLURM", "PARTITION", "BOARD", "NXSDKHOST", "HOST_BINARY", "LOIHI_GEN"
    print("INFO:DRV:  Connecting with", *(f"{name}={os.environ[name]}" for name in names if name in os.environ))
    if "STANDIN_QUEUE" in os.environ:
        print("INFO:HST:  srun: job 7 queued and waiting for resources", file=sys.stderr)
        time.sleep(float(os.environ["STANDIN_QUEUE"]))
        print("INFO:HST:  srun: job 7 has been allocated resources", file=sys.stderr)
    if FAULT == "unreachable":
        raise ConnectionRefusedError("the board refused the connection")
    if FAULT == "board hangs":
        print("INFO:DRV:  Executing")
        _hang()


def _run(process, condition):
    _take_board()
    if "STANDIN_GRAPHS" in os.environ:
        log = Path(os.environ["STANDIN_GRAPHS"])
        log.touch()
        if len(log.read_text().splitlines()) == int(os.environ.get("STANDIN_JOBS", "-1")):
            raise RuntimeError("the board was taken away")
        with log.open("a") as file:
            print(json.dumps(_described(process)), file=file)
    _run_whole(process, condition if ADAPTERS else RunSteps(2))


_find = ProcGroupDiGraphs._find_proc_models
ProcGroupDiGraphs._find_proc_models = lambda proc: [AdapterModel] if isinstance(proc, Adapter) else _find(proc)
Loihi2HwCfg.select = _select
_run_whole = AbstractProcess.run
AbstractProcess.run = _run
_compile_whole = AbstractProcess.compile
AbstractProcess.compile = _compile
