"""Trains under torchrun between two network namespaces, loses a worker, and resumes.

    python benchmarks/two_machines.py DATA

It needs root and iproute2. Each namespace stands for a machine, with its own address and its own folder. The script
fails unless each broken training ends with the very files of an unbroken one.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from spikeloom.runs import staging
from spikeloom.runs.folder import Run

_NAMES = f"loom{os.getpid()}a", f"loom{os.getpid()}b"
_ADDRESSES = "10.77.0.1", "10.77.0.2"
_SECONDS = 300


def ip(line: str) -> None:
    subprocess.run(["ip", *line.split()], check=True)


@contextmanager
def machines() -> Iterator[None]:
    try:
        for name in _NAMES:
            ip(f"netns add {name}")
        ip(f"link add wire netns {_NAMES[0]} type veth peer name wire netns {_NAMES[1]}")
        for name, address in zip(_NAMES, _ADDRESSES, strict=True):
            for line in f"address add {address}/24 dev wire", "link set wire up", "link set lo up":
                ip(f"-n {name} {line}")
        yield
    finally:
        for name in _NAMES:
            ip(f"netns delete {name}")


def kill(agent: psutil.Popen, workers_only: bool = False) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in agent.children() + [agent] * (not workers_only):
            process.kill()


@contextmanager
def training(data: Path, folder: Path) -> Iterator[list[psutil.Popen]]:
    agents = []
    for rank, name in enumerate(_NAMES):
        (folder / str(rank)).mkdir(parents=True, exist_ok=True)
        launch = "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}", f"--master-addr={_ADDRESSES[0]}"
        job = "-m", "spikeloom", "train", data, "--out=run", "--resume", "--epochs=40", "--patience=40"
        line = "ip", "netns", "exec", name, sys.executable, *launch, *job
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "wire", "OMP_NUM_THREADS": "1"}
        agents.append(psutil.Popen(line, cwd=folder / str(rank), env=environment))
    try:
        yield agents
    finally:
        for agent in agents:
            kill(agent)


def finished(data: Path, folder: Path) -> Run:
    with training(data, folder) as agents:
        if any(agent.wait(_SECONDS) for agent in agents):
            raise SystemExit("the training failed")
    return Run(folder / "0" / "run")


def break_off(data: Path, folder: Path, fault: Callable[[list[psutil.Popen]], None]) -> float:
    """Cause the fault once an epoch is saved, and return the seconds until both machines have stopped."""
    with training(data, folder) as agents:
        while not (folder / "0" / "run" / ".training" / staging.STATE).exists():
            if agents[0].poll() is not None:
                raise SystemExit("the training ended before the fault")
            time.sleep(0.05)
        fault(agents)
        started = time.perf_counter()
        if not all(agent.wait(_SECONDS) for agent in agents):
            raise SystemExit("a machine did not notice the fault")
    ip(f"-n {_NAMES[1]} link set wire up")
    return time.perf_counter() - started


FAULTS: dict[str, Callable[[list[psutil.Popen]], None]] = {
    "The second worker is killed": lambda agents: kill(agents[1], workers_only=True),
    "The first machine is killed": lambda agents: kill(agents[0]),
    "The cable is pulled": lambda _: ip(f"-n {_NAMES[1]} link set wire down"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data.resolve()
    with machines(), tempfile.TemporaryDirectory() as scratch:
        whole = finished(data, Path(scratch) / "whole").manifest.files
        for number, (title, fault) in enumerate(FAULTS.items()):
            folder = Path(scratch) / str(number)
            seconds = break_off(data, folder, fault)
            if finished(data, folder).manifest.files != whole:
                raise SystemExit(f"{title}: the resumed run differs")
            print(f"{title}: both stop within {seconds:.0f} s, and the resumed run equals the unbroken one", flush=True)


if __name__ == "__main__":
    main()
