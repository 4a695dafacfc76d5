"""Two workers under torchrun, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import psutil

import spikeloom
from spikeloom.base import storage
from spikeloom.runs import staging
from spikeloom.runs.folder import Run
from tests.sim.test_supervisor import wait_until
from tests.spikeloom import gradients
from tests.tables import SMALL_FLAGS


def torchrun(*arguments, restarts=0):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", f"--max-restarts={restarts}"
    return subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *launch, *map(str, arguments)],
        env=os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    out, messages = process.communicate(timeout=300)
    assert process.returncode == 0, messages
    return out


def test_two_workers_give_the_gradients_of_one(graph_folder, tmp_path):
    finish(torchrun(gradients.__file__, graph_folder, tmp_path))
    alone = gradients.first_gradients(graph_folder)
    for rank in range(2):
        with np.load(tmp_path / f"{rank}.npz") as together:
            assert together.keys() == alone.keys()
            for name, expected in alone.items():
                assert expected.any()
                share = 1e-5 if expected.ndim else 1e-4  # a leak's is one float32 sum of terms that mostly cancel
                np.testing.assert_allclose(together[name], expected, rtol=0, atol=share * np.abs(expected).max())


def test_two_workers_predict_as_one(run, graph_folder, tmp_path):
    spikeloom.predict(run, graph_folder, tmp_path / "one.csv", embeddings=tmp_path / "one.npy")
    outputs = "--out", tmp_path / "two.csv", "--embeddings", tmp_path / "two.npy", "--json"
    summary = json.loads(finish(torchrun("-m", "spikeloom", "predict", run, graph_folder, *outputs)))
    assert summary["predict"]["nodes"] == summary["data"]["nodes"]
    for suffix in "csv", "npy":
        assert (tmp_path / f"one.{suffix}").read_bytes() == (tmp_path / f"two.{suffix}").read_bytes()


def test_a_run_that_loses_a_worker_resumes_and_ends_as_an_unbroken_one(graph_folder, tmp_path):
    def train(name, restarts):
        flags = *SMALL_FLAGS, "--epochs=60", "--patience=60", "--resume", "--json"
        return torchrun("-m", "spikeloom", "train", graph_folder, "--out", tmp_path / name, *flags, restarts=restarts)

    with train("broken", restarts=1) as process:
        state = tmp_path / "broken" / ".training" / staging.STATE
        wait_until(state.exists)
        (follower,) = (child for child in psutil.Process(process.pid).children() if child.environ()["RANK"] == "1")
        follower.send_signal(signal.SIGKILL)
        first_epoch = storage.load(state, "training state").content["epochs"][0]
        assert json.loads(finish(process))["float"]["micro_f1"] > 0.8
    finish(train("whole", restarts=0))
    broken, whole = (Run(tmp_path / name).manifest for name in ("broken", "whole"))
    assert broken.training["epochs"][0] == first_epoch  # its seconds too, so it was not trained again
    assert broken.files == whole.files


def test_a_workers_threads_end_before_its_interpreter(tmp_path):
    (tmp_path / "worker.py").write_text("""
import atexit, pathlib, torch
from spikeloom.commands.workers import joined

def count():
    print(sum("gloo" in name.read_text() for name in pathlib.Path("/proc/self/task").glob("*/comm")) > 0)

atexit.register(count)
with joined():
    torch.optim.AdamW([torch.nn.Parameter(torch.ones(1))])
    count()
""")
    printed = finish(torchrun(tmp_path / "worker.py"))
    assert (printed.count("True"), printed.count("False")) == (2, 2)
