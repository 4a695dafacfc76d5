"""Selects a Loihi 2 board through the environment variables of Intel's extension, and checks that it is there."""

import os
import shutil
import subprocess
from dataclasses import dataclass

from spikeloom.base.errors import InputError, UnavailableError

GENERATIONS = "N3B2", "N3B3", "N3C1", "N3D1"
_USUAL_GENERATION = "N3B3"
_USUAL_HOST_BINARY = "nxcore/bin/nx_driver_server"
_VARIABLES = "SLURM", "NOSLURM", "PARTITION", "BOARD", "NXSDKHOST", "HOST_BINARY", "LOIHI_GEN"
_ANSWER_SECONDS = 30
_UNUSABLE_STATES = "down", "drain", "drng", "fail", "futr", "inval", "n/a", "unk"


@dataclass(frozen=True)
class Board:
    """A SLURM partition or board, or an Ethernet host. With none, the extension follows the environment."""

    partition: str | None = None
    board: str | None = None
    host: str | None = None
    host_binary: str | None = None
    generation: str | None = None

    def __post_init__(self) -> None:
        if self.host and (self.partition or self.board):
            raise InputError("give either --host, or --partition and --board")
        if self.host_binary and not self.host:
            raise InputError("--host-binary needs --host")
        if self.generation not in (None, *GENERATIONS):
            raise InputError(f"unknown generation '{self.generation}'; choose {', '.join(GENERATIONS)}")
        if any(name is not None and name[:1] in ("", "-") for name in (self.partition, self.board, self.host)):
            raise InputError("the name of a host, partition or board cannot be empty or begin with '-'")

    def variables(self) -> dict[str, str]:
        """Return the variables that the extension reads. A named board replaces every inherited choice of one."""
        inherited = {name: os.environ[name] for name in _VARIABLES if os.environ.get(name)}
        if self.host:
            binary = self.host_binary or inherited.get("HOST_BINARY", _USUAL_HOST_BINARY)
            chosen = {"NOSLURM": "1", "NXSDKHOST": self.host, "HOST_BINARY": binary}
        elif self.partition or self.board:
            named = {"SLURM": "1", "PARTITION": self.partition, "BOARD": self.board}
            chosen = {name: value for name, value in named.items() if value}
        else:
            chosen = inherited
        return chosen | {"LOIHI_GEN": self.generation or inherited.get("LOIHI_GEN", _USUAL_GENERATION)}

    def environment(self) -> dict[str, str]:
        """Return the whole environment of a process that is to use this board."""
        return {name: value for name, value in os.environ.items() if name not in _VARIABLES} | self.variables()

    def require_reachable(self, time_limit: float | None = None) -> None:
        """Ask `ping` or `sinfo` about what was named. With nothing named, nothing is contacted."""
        seconds = min(time_limit or _ANSWER_SECONDS, _ANSWER_SECONDS)
        if self.host:
            _ask(f"the host {self.host}", ["ping", "-c", "1", self.host], seconds)
        if self.partition:
            _require_usable("partition", self.partition, "PARTITION", _sinfo([], seconds))
        if self.board:
            rows = _sinfo(["-N"], seconds)
            _require_usable("board", self.board, "NODELIST", rows)
            partitions = [row["PARTITION"] for row in rows if row["NODELIST"] == self.board]
            if self.partition and self.partition not in partitions:
                raise InputError(
                    f"the board {self.board} is not in the partition {self.partition}, but in {', '.join(partitions)}"
                )


def _ask(whom: str, command: list[str], seconds: float) -> str:
    if not shutil.which(command[0]):
        raise UnavailableError(
            f"{whom} is checked with `{command[0]}`, which is not on the PATH; run this on a machine that has it"
        )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SINFO_")}  # its layout
    try:
        answer = subprocess.run(
            command, capture_output=True, errors="replace", timeout=seconds, env=environment, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise UnavailableError(f"could not reach {whom}: `{command[0]}` gave no answer in {seconds:g} s") from error
    if answer.returncode:
        said = (answer.stderr.strip() or answer.stdout.strip() or f"status {answer.returncode}").splitlines()[-1]
        raise UnavailableError(f"could not reach {whom}: `{' '.join(command)}` ended with: {said}")
    return answer.stdout


def _sinfo(options: list[str], seconds: float) -> list[dict[str, str]]:
    """Return the rows of its table by column, without the star that marks the default partition."""
    text = _ask("SLURM", ["sinfo", "--all", *options], seconds)
    header, *lines = [line.split() for line in text.splitlines() if line.strip()] or [[]]
    if not {"PARTITION", "STATE", "NODELIST"} <= set(header):
        raise UnavailableError(f"`sinfo` printed no table of partitions, but {text[:200]!r}")
    rows = [dict.fromkeys(header, "") | dict(zip(header, line, strict=False)) for line in lines]
    return [row | {"PARTITION": row["PARTITION"].removesuffix("*")} for row in rows]


def _require_usable(kind: str, name: str, column: str, rows: list[dict[str, str]]) -> None:
    """Raise unless SLURM lists the partition or board as usable. A partition needs only one usable board."""
    own = [row for row in rows if row[column] == name]
    if not own:
        known = ", ".join(dict.fromkeys(row[column] for row in rows)) or "none"
        raise InputError(f"SLURM has no {kind} '{name}'; `sinfo` lists {known}")
    states = [row["STATE"] if row.get("AVAIL", "up") == "up" else "down" for row in own]
    if all(state.startswith(_UNUSABLE_STATES) or state.endswith("*") for state in states):  # a star: not responding
        raise UnavailableError(f"the {kind} {name} takes no jobs: `sinfo` shows {', '.join(dict.fromkeys(states))}")
