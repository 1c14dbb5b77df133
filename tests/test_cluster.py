"""What a rank takes of its machine."""

import os
import sys

import pytest

from commands import densegcrf, environment, needs_caffe
from densegcrf.runtime import hardware, team

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="clusters run Linux")


@pytest.mark.parametrize(
    ("own", "launchers", "variables", "quota", "threads"),
    [
        (16, 16, {"MPI_LOCALNRANKS": "4"}, "max", 4),
        (4, 16, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, "max", 4),
        (128, 128, {"MPI_LOCALNRANKS": "4", "SLURM_CPUS_ON_NODE": "8"}, "max", 2),
        (128, 128, {"MPI_LOCALNRANKS": "2"}, "600000", 3),
        (12, 12, {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": "1"}, "max", 3),
        (12, 12, {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3", "SLURM_NODEID": "2"}, "max", 4),
    ],
)
def test_ranks_divide_the_jobs_cores_and_not_the_machines(
    tmp_path, monkeypatch, own, launchers, variables, quota, threads
):
    (tmp_path / "cpu.max").write_text(f"{quota} 100000\n")
    monkeypatch.setattr(hardware, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "environ", dict(variables))
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(launchers if pid else own)))
    team.share_cores()
    assert os.environ["OMP_NUM_THREADS"] == str(threads)


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("0::/slurm/job_7/step_0", "slurm/job_7/memory.max"),
        ("9:memory:/slurm/job_7/step_0", "memory/slurm/job_7/memory.limit_in_bytes"),
    ],
)
def test_the_jobs_memory_limit_is_found(tmp_path, monkeypatch, line, limit):
    (tmp_path / limit).parent.mkdir(parents=True)
    (tmp_path / limit).write_text("12345678\n")
    (tmp_path / "groups").write_text(f"{line}\n")
    monkeypatch.setattr(hardware, "_CGROUP", tmp_path)
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "groups")
    assert hardware.memory() == 12345678


@needs_caffe
def test_ranks_that_see_the_same_gpus_take_one_each(tmp_path):
    """Rank 2's control group shows it another GPU, and a variable narrows rank 3's view."""
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\n[ "$PMI_RANK" = 2 ] && echo B || echo A\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    script = (
        "import os; from densegcrf.runtime.team import TEAM\n"
        "if os.environ['PMI_RANK'] == '3': os.environ['CUDA_VISIBLE_DEVICES'] = '1'\n"
        "TEAM.join(); places = TEAM.collect(TEAM.gpu_index)\n"
        "TEAM.rank or print(places); TEAM.leave(0)"
    )
    loopback = "-hosts 127.0.0.1 -iface lo -genv FI_TCP_IFACE lo -genv UCX_NET_DEVICES lo"
    variables = environment(PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    result = densegcrf(
        "run", "mpirun", *loopback.split(), "-n", 4, "python", "-c", script, env=variables
    )
    assert result.stdout == "[0, 1, 0, 0]\n"
