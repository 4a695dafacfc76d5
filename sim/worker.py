"""The process in which Lava runs: `python worker.py JOB_FOLDER DESCRIPTOR`, started by `supervisor.py`.

Its interpreter needs only NumPy, SciPy and Lava, since the job says where Spikeloom's modules lie.
Lava hangs when one of its processes fails, so a thread watches them and ends the whole group.
"""

import importlib
import json
import multiprocessing.util
import os
import shutil
import signal
import sys
import threading
import time
import traceback
import types
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NoReturn

JOB, ARRAYS, FAILURE = "job.json", "arrays.npz", "failure.json"
_SECONDS_BETWEEN_LOOKS = 0.1
_is_stopping, _failing = threading.Event(), threading.Lock()


def _end_group() -> NoReturn:
    """End the process group. Python's resource tracker ignores SIGTERM, and then frees the shared memory."""
    os.killpg(0, signal.SIGTERM)
    os._exit(1)


def _fail(folder: Path, error: str, message: str) -> NoReturn:
    with _failing:
        (folder / FAILURE).write_text(json.dumps({"error": error, "message": message}))
        _end_group()


def _record_children() -> list[Any]:
    """Return a list that gains every process as it starts. `active_children` would miss one that fails early."""
    children, start = [], BaseProcess.start

    def recorded(child: BaseProcess) -> None:
        start(child)
        children.append(child)

    BaseProcess.start = recorded  # type: ignore[assignment]
    return children


def _watch(folder: Path, supervisor: int, children: list[Any]) -> None:
    while True:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        if os.getppid() != supervisor:
            shutil.rmtree(folder, ignore_errors=True)
            _end_group()
        if _is_stopping.is_set():
            continue
        for child in children:
            has_ended = not child.is_alive()
            if raised := getattr(child, "exception", None):
                _fail(folder, "BackendError", f"a Lava process raised an exception:\n{raised[1]}")
            if has_ended and child in children and not _is_stopping.is_set():
                code = child.exitcode
                how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
                _fail(folder, "BackendError", f"a Lava process {how}")


def _receive(connection: Connection) -> bytes:
    try:
        return connection.recv_bytes()
    except OSError as error:  # what an end in the middle of a message raises
        raise EOFError from error


def _driver_class(job: dict[str, Any]) -> Any:
    module, name = job["driver"].split(":")
    return getattr(importlib.import_module(module), name)


def _import_lava(_folder: Path, _job: dict[str, Any], connection: Connection) -> None:
    importlib.import_module("spikeloom.sim.drivers")
    connection.send_bytes(b"")


def _serve(folder: Path, job: dict[str, Any], connection: Connection) -> None:
    import numpy as np

    from spikeloom.base.arrays import keep_freed_memory
    from spikeloom.conversion.serialization import decode

    keep_freed_memory()
    driver_class = _driver_class(job)  # first, as it imports the stage's classes
    for module in job["modules"]:  # those of its neurons
        importlib.import_module(module)
    with np.load(folder / ARRAYS) as arrays:
        stage = decode(job["stage"], arrays)
    driver = driver_class(stage, job["samples"], job["width"], **job["options"])
    driver.start()
    for first in range(0, job["samples"], job["width"]):
        samples = min(job["width"], job["samples"] - first)
        inputs = {
            s.name: np.frombuffer(_receive(connection), np.int16).reshape(stage.steps, samples, s.slots, -1)
            for s in stage.inputs
        }
        spikes = driver.run(inputs, samples)
        for population in stage.populations:
            connection.send_bytes(spikes[population.name].tobytes())
    _is_stopping.set()
    driver.stream.stop()
    connection.send_bytes(b"")


def _run_on_chip(folder: Path, job: dict[str, Any], connection: Connection) -> None:
    import numpy as np

    with np.load(folder / ARRAYS) as arrays:
        run = _driver_class(job)(job, arrays)
    run.compile()
    connection.send_bytes(b"")  # from here on, the time limit counts
    spikes = run.run()
    _is_stopping.set()
    connection.send_bytes(json.dumps(run.stop()).encode())
    connection.send_bytes(spikes.tobytes())


def _multiply(folder: Path, job: dict[str, Any], connection: Connection) -> None:
    import numpy as np
    import scipy.sparse

    from spikeloom.sim.drivers import multiply_on_synapses

    with np.load(folder / ARRAYS) as arrays:
        weights = scipy.sparse.csr_matrix((arrays["weights"], arrays["columns"], arrays["starts"]), tuple(job["shape"]))
        sums, stream = multiply_on_synapses(weights, arrays["values"])
    _is_stopping.set()
    stream.stop()
    connection.send_bytes(sums.astype(np.int32).tobytes())


_JOBS = {"import": _import_lava, "serve": _serve, "multiply": _multiply, "chip": _run_on_chip}


def main() -> None:
    folder = Path(sys.argv[1])
    job = json.loads((folder / JOB).read_text())
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    for name, path in job["packages"].items():
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [path]
    from spikeloom.base.errors import SpikeloomError

    # Lava's memory manager listens on a socket, whose path may have only about 100 characters.
    os.chdir(folder)
    multiprocessing.util.get_temp_dir = lambda: os.curdir
    children = _record_children()
    threading.Thread(target=_watch, args=(folder, job["supervisor"], children), daemon=True).start()
    connection = Connection(int(sys.argv[2]))
    try:
        while True:
            _JOBS[job["kind"]](folder, job, connection)
            _receive(connection)  # the next job is in the folder
            job = json.loads((folder / JOB).read_text())
            children.clear()
            _is_stopping.clear()
    except SpikeloomError as error:
        _fail(folder, type(error).__name__, str(error))
    except ImportError as error:
        _fail(folder, "UnavailableError", f"{sys.executable} cannot run Lava: {error}; see `spikeloom doctor`")
    except Exception as error:
        # A lost board raises the same errors as a lost supervisor, but only the latter leaves an end to be read.
        if not (isinstance(error, EOFError | ConnectionError) and connection.poll()):
            _fail(folder, "BackendError", f"Lava raised an exception:\n{traceback.format_exc()}")
    # The supervisor ends this process. Should it die first, the watcher must still be here to clear up.
    threading.Event().wait()


if __name__ == "__main__":
    main()
