"""Runs densegcrf as a user does."""

import os
import re
import subprocess
import sys

import pytest

from densegcrf.runtime import provision

DENSEGCRF = [sys.executable, "-m", "densegcrf"]
# A recipe that trains in a second or two.
QUICK = ["--classes", "4", "--backbone", "tiny", "--crop", "49", "--batch", "2", "--dimension", "4"]

needs_caffe = pytest.mark.skipif(
    provision.why_unavailable() is not None, reason=str(provision.why_unavailable())
)


def environment(**changes):
    """The tests' nets are too small for a second thread to do more than spin."""
    return {**os.environ, "OMP_NUM_THREADS": "1", **changes}


def execute(command, status=0, **options):
    options.setdefault("env", environment())
    result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert result.returncode == status, result.stdout[-2000:] + result.stderr[-4000:]
    return result


def densegcrf(*arguments, **options):
    return execute([*DENSEGCRF, *map(str, arguments)], **options)


def refusal(*arguments, **options):
    """The message of a command that must fail cleanly."""
    stderr = densegcrf(*arguments, status=1, **options).stderr
    assert "Traceback" not in stderr
    return stderr[stderr.index("error: ") :]


def generate_with_snapshots(*arguments):
    """Writes the run folder, whose solvers then take a snapshot every ten iterations."""
    densegcrf("generate", *arguments)
    for path in arguments[arguments.index("--out") + 1].glob("*_solver.prototxt"):
        path.write_text(re.sub(r"snapshot: \d+", "snapshot: 10", path.read_text()))
