"""Builds and runs exported C."""

import io
import subprocess

import pandas as pd

STRICT = [
    "-std=c99",
    "-pedantic",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover",
]


def build(folder, *flags):
    sources = [path.name for path in folder.glob("*.c")]
    built = subprocess.run(["cc", *STRICT, *flags, *sources], cwd=folder, capture_output=True, text=True)
    assert not built.returncode, built.stderr
    return folder / "a.out"


def execute(program, *options, text=""):
    data = text if isinstance(text, bytes) else text.encode()
    result = subprocess.run([program, *options], input=data, capture_output=True, timeout=120)
    return result.returncode, result.stdout.decode(errors="replace"), result.stderr.decode(errors="replace")


def passes_self_test(program):
    status, out, err = execute(program, "--self-test")
    assert not err
    return status == 0 and out.startswith("0 differences") and "reference's 0 " not in out


def answers(program, text, *options):
    """The table of answers, and the lines of standard error."""
    status, out, err = execute(program, *options, text=text)
    assert status == 0, err
    return pd.read_csv(io.StringIO(out), dtype={"class": str, "source": str}), err.splitlines()
