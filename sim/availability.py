"""Checks whether an interpreter has Lava and Intel's extension, without importing them or contacting a host."""

import json
import shlex
import subprocess
import sys
from typing import NamedTuple

from spikeloom.base.errors import InputError, UnavailableError

EXTENSION_ADVICE = (
    "Intel gives its Lava extension for Loihi 2 to members of the Intel Neuromorphic Research Community. "
    "Install it as Intel describes, then name its Python with --lava-python PATH"
)

_PROBE = """
import importlib.metadata, importlib.util, json, sys
sys.path[:] = filter(None, sys.path)
def has(name):
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:
        return False
versions = [found.version for found in importlib.metadata.distributions(name="lava-nc")]
print(json.dumps([has("lava.proc.graded"), has("lava.utils.loihi2_profiler"), *versions[:1]]))
"""


class Installed(NamedTuple):
    lava: bool
    extension: bool
    version: str | None = None  # a checkout on the path has none


def installed(python: str | None = None) -> Installed:
    try:
        answer = subprocess.run([python or sys.executable, "-c", _PROBE], capture_output=True, timeout=60, check=True)
        return Installed(*json.loads(answer.stdout.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError, TypeError) as error:
        cause = getattr(error, "strerror", None) or "it is not a Python interpreter"
        raise InputError(f"{python or sys.executable}: cannot be run: {cause}") from error


def lava_install_command(python: str | None = None) -> str:
    pip = f"{shlex.quote(python or sys.executable)} -m pip install"
    return f"{pip} --no-deps --ignore-requires-python lava-nc==0.10.0"


def missing_lava(python: str | None = None) -> str | None:
    found = installed(python)
    if found.version and not found.version.startswith("0.10."):
        return (
            f"{python or sys.executable} has Lava {found.version}, and Spikeloom needs 0.10; Intel's extension must be "
            f"of the same release. Without the extension, add it with: {lava_install_command(python)}"
        )
    if found.lava:
        return None
    return f"Lava is not installed; add it with: {lava_install_command(python)}"


def require_lava(python: str | None = None) -> None:
    if missing := missing_lava(python):
        raise UnavailableError(missing)


def require_extension(python: str | None = None) -> None:
    if not installed(python).extension:
        raise UnavailableError(
            f"{python or sys.executable} has no Loihi 2 extension (lava.utils.loihi2_profiler is missing). "
            f"{EXTENSION_ADVICE}. Without a chip, `spikeloom deploy RUN --dry-run` checks all else"
        )
