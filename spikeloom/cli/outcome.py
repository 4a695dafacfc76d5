"""Ends a command, by printing its summary or with a message and an exit status."""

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

_Summary = Mapping[str, Any]


class _Terminated(BaseException):
    pass


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _say(record.getMessage(), sys.stderr)  # looked up each time, as a progress bar replaces it


def conclude(
    step: Callable[[], _Summary],
    as_json: bool,
    lines: Callable[[_Summary], Iterable[str]],
    if_stopped: str,
    *,
    prints_failure: bool = False,
    to_stderr: bool = False,
) -> None:
    """Run `step` and print its summary. An error or a signal becomes a message and an exit status."""
    log = logging.getLogger("spikeloom")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.ERROR if is_follower() else logging.INFO)
    earlier = signal.signal(signal.SIGTERM, _terminate)
    try:
        with redirect_stdout(sys.stderr):
            summary = step()
    except SpikeloomError as error:
        if as_json and isinstance(error, CheckFailedError) and error.summary:
            print(json.dumps(error.summary))
        elif prints_failure and isinstance(error, CheckFailedError) and error.summary:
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
    finally:
        signal.signal(signal.SIGTERM, earlier)  # from here on, nothing would catch `_Terminated`
    if not is_follower():
        _say(json.dumps(summary) if as_json else "\n".join(lines(summary)), sys.stderr if to_stderr else sys.stdout)


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


def _fail(message: str, status: int) -> NoReturn:
    _say(message, sys.stderr)
    raise typer.Exit(status)


def _say(text: str, stream: Any) -> None:
    """Print text with its control codes escaped, as users' text may hold some."""
    print("".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text), file=stream)
