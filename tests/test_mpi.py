"""Training and prediction across ranks, on this machine."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from commands import (
    DENSEGCRF,
    QUICK,
    densegcrf,
    environment,
    generate_with_snapshots,
    needs_caffe,
    refusal,
)
from densegcrf.data import scenes

pytestmark = needs_caffe
RECIPE = [*QUICK, "--batch", "3", "--resolutions", "1", "0.5"]
# Each layer's greatest relative difference between two .caffemodel files.
DIFFERENCE = """
import sys, numpy as np, pathlib
from densegcrf.nets.caffemodel import read
a, b = (read(pathlib.Path(path)).layers for path in sys.argv[1:])
print(max(np.linalg.norm(a[n][0] - b[n][0]) / (np.linalg.norm(b[n][0]) or 1) for n in b))
"""


def ranks(count):
    loopback = "-hosts 127.0.0.1 -iface lo -genv FI_TCP_IFACE lo -genv UCX_NET_DEVICES lo"
    return ["run", "mpirun", *loopback.split(), "-n", str(count), "densegcrf"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return scenes.write_set(tmp_path_factory.mktemp("scenes"), "train", 5, seed=0)


def test_two_ranks_that_dont_divide_the_batch_give_one_processs_results(source, tmp_path):
    for name, start in (("one", []), ("two", ranks(2))):
        densegcrf(
            *start, "train", source, *RECIPE, "--iterations", 10, 10, "--out", tmp_path / name
        )
        densegcrf(*start, "predict", tmp_path / "one", source, "--out", tmp_path / f"{name}-labels")
    weights = [tmp_path / name / "phase2.caffemodel" for name in ("one", "two")]
    assert float(densegcrf("run", "python", "-c", DIFFERENCE, *weights).stdout) < 1e-5
    one, two = (
        np.loadtxt(w.with_name("phase1_log.csv"), delimiter=",", skiprows=1) for w in weights
    )
    np.testing.assert_allclose(two[:, 1], one[:, 1], 1e-4)
    one, two = (
        {p.name: p.read_bytes() for p in (tmp_path / f"{n}-labels").glob("*.png")}
        for n in ("one", "two")
    )
    assert one == two
    assert len(one) == 5
    assert "Start fewer" in refusal(
        *ranks(2), "train", source, *QUICK, "--batch", 1, "--out", tmp_path / "x"
    )


def test_a_dead_rank_ends_the_job_which_then_resumes(source, tmp_path):
    arguments = [*ranks(2), "train", source, *QUICK, "--iterations", "200", "1", "--out", tmp_path]
    generate_with_snapshots(*arguments[arguments.index("train") + 1 :])
    job = subprocess.Popen(
        [*DENSEGCRF, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment()
    )
    while not any(tmp_path.glob("snapshots/*.solverstate")):
        assert job.poll() is None
        time.sleep(0.005)
    pids = [job.pid]
    for _ in range(2):  # The launcher starts a proxy, and the proxy the ranks.
        pids = Path(f"/proc/{pids[0]}/task/{pids[0]}/children").read_text().split()
    os.kill(int(pids[1]), signal.SIGKILL)
    job.communicate(timeout=60)
    assert job.returncode
    assert "Resuming phase 1 at iteration" in densegcrf(*arguments).stderr
    assert (tmp_path / "phase2.caffemodel").exists()
