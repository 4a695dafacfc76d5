"""How a command ends: its summary on standard output, or a message and an exit status."""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout
from typing import Any, NoReturn

import typer

from spikeloom.base.errors import CheckFailedError, InputError, SpikeloomError, UnavailableError
from spikeloom.base.launch import is_follower
from spikeloom.cli.text import summary_lines

_Summary = Mapping[str, Any]


class _Terminated(BaseException):
    pass


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage(), sys.stderr)  # looked up each time, as a progress bar replaces it


def conclude(
    as_json: bool,
    step: Callable[[], _Summary],
    lines: Callable[[_Summary], Iterable[str]] = summary_lines,
    lines_on_failure: bool = False,
    if_stopped: str = "Finished steps are kept, and --resume goes on with a training.",
    keeps_stdout_free: bool = False,
) -> None:
    """With `keeps_stdout_free`, the step has standard output to itself, and the summary goes to standard error."""
    log = logging.getLogger("spikeloom")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.ERROR if is_follower() else logging.INFO)
    signal.signal(signal.SIGTERM, _terminate)
    try:
        with redirect_stdout(sys.stderr):
            summary = step()
    except SpikeloomError as error:
        if as_json and isinstance(error, CheckFailedError) and error.summary:
            print(json.dumps(error.summary))
        elif lines_on_failure and isinstance(error, CheckFailedError) and error.summary:
            _say("\n".join(lines(error.summary)), sys.stdout)
        _fail(f"Error: {error}", error.exit_status)
    except MemoryError:
        _fail(
            "Error: out of memory; use fewer snapshots, or smaller widths, fanouts or features", InputError.exit_status
        )
    except ModuleNotFoundError as error:
        _fail(
            f"Error: this command needs the package {error.name}, which is not installed", UnavailableError.exit_status
        )
    except KeyboardInterrupt:
        _fail(f"Interrupted. {if_stopped}", 128 + signal.SIGINT)
    except _Terminated:
        _fail(f"Terminated. {if_stopped}", 128 + signal.SIGTERM)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain as it ends
        _fail(f"The output was closed. {if_stopped}", 128 + signal.SIGPIPE)
    if not is_follower():
        _say(
            json.dumps(summary) if as_json else "\n".join(lines(summary)),
            sys.stderr if keeps_stdout_free else sys.stdout,
        )


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _fail(message: str, status: int) -> NoReturn:
    _say(message, sys.stderr)
    raise typer.Exit(status)


def _say(text: str, stream: Any) -> None:
    """Users' text may hold a terminal's control codes."""
    print("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text), file=stream)
