"""A log of finished trials, so that a sweep that was stopped goes on where it was."""

import hashlib
import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parent.parent
_CODE = "benchmarks", "conversion", "graphs", "kernels", "reporting", "sim", "spikeloom", "training"


@cache
def code_checksum() -> str:
    digest = hashlib.sha256()
    for folder in _CODE:
        for path in sorted((_ROOT / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def logged(log: Path, key: dict[str, Any], trial: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Return a trial's result, from the log if the same code has computed it before."""
    key = key | {"code": code_checksum()}
    log.parent.mkdir(parents=True, exist_ok=True)
    log.touch()
    for done in map(json.loads, log.read_text().splitlines()):
        if done["key"] == key:
            return done
    result = trial() | {"key": key}
    with log.open("a") as file:
        file.write(json.dumps(result) + "\n")
    return result
