"""Choosing a GPU and building for it, with mock drivers and toolkits that the tests make."""

import ctypes
import json
import os
import shutil
from pathlib import Path

import pytest

from commands import execute
from densegcrf.errors import InputError, SetupError
from densegcrf.runtime import cache, checkup, devices, hardware, plugin, toolchain
from densegcrf.runtime.devices import Device
from densegcrf.runtime.discovery import Caffe

ROOT = Path(__file__).parents[1]
PROBE = ROOT / "src/caffe/util/devices.cu"
NVCC = shutil.which("nvcc")
SHARED = ["c++", "-shared", "-fPIC", "-x", "c++"]
STATE = {
    "gpu_count": 2,
    "driver_version": 12090,
    "current_gpu": 0,
    "count_status": 0,
    "memory_status": 0,
    "kernel_status": 0,
}


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """It has no GPU until `machine(...)` gives its driver some."""

    def with_gpus(*lines):
        script(tmp_path / "path/nvidia-smi", "\n".join(f"echo {line}" for line in lines))

    with_gpus()
    monkeypatch.setenv("PATH", f"{tmp_path / 'path'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("DENSEGCRF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(hardware, "_PCI", tmp_path / "pci")
    for name in ("CUDA_VISIBLE_DEVICES", "CUDACXX", "CUDAARCHS"):
        monkeypatch.delenv(name, raising=False)
    return with_gpus


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    path = tmp_path_factory.mktemp("probe") / "probe.so"
    execute([*SHARED, f"-I{ROOT / 'tests/native/mock_gpus'}", PROBE, "-o", path])
    return ctypes.CDLL(str(path))


@pytest.fixture
def cuda(probe, monkeypatch):
    """Makes this a CUDA Caffe, whose runtime is in the given state."""

    def in_state(**changes):
        for name, value in {**STATE, **changes}.items():
            ctypes.c_int.in_dll(probe, name).value = value

    monkeypatch.setattr(devices, "open_plugin", lambda: probe)
    in_state()
    return in_state


def test_a_gpu_is_measured_and_caffes_current_one_is_left_alone(cuda, probe):
    assert devices.is_cuda_build()
    assert Device.choose().gpu == 0
    assert Device.choose(1) == Device(1, "GPU 1, Mock 1 (sm_86)", 1001, plain=True)
    assert ctypes.c_int.in_dll(probe, "current_gpu").value == 0
    with pytest.raises(InputError, match="no GPU 2: this process sees 2"):
        Device.choose(2)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (
            {"count_status": 35, "driver_version": 11040},
            r"error 35\).* for CUDA 11\.4, and this build for 12\.9\. Update the driver",
        ),
        ({"count_status": 803}, r"error 803\).*nvidia-smi"),
        ({"memory_status": 46}, r"error 46\).*choose another"),
        ({"kernel_status": 209}, r"error 209\).*`densegcrf setup` on this machine"),
    ],
)
def test_an_unusable_gpu_stops_the_job_and_fails_the_doctor(cuda, capsys, state, message):
    cuda(**state)
    with pytest.raises(SetupError, match=f'CUDA says "its own words" .{message}.*--gpu -1') as stop:
        Device.choose()
    assert Device.choose(-1).gpu is None
    assert checkup._usable_gpu() == []
    assert json.loads(capsys.readouterr().out) == ["GPU", "can't be used", str(stop.value)]


def test_a_card_with_no_driver_counts_unless_it_is_hidden(cuda, tmp_path, monkeypatch, caplog):
    cuda(gpu_count=0, count_status=35, driver_version=0)
    assert Device.choose().gpu is None
    assert "sees no GPU" in caplog.text
    card = tmp_path / "pci/0000:01:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text("0x10de\n")
    (card / "class").write_text("0x030200\n")
    with pytest.raises(SetupError, match="No NVIDIA driver was found"):
        Device.choose()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Device.choose().gpu is None


def test_a_gpu_beside_a_cpu_only_caffe_is_mentioned(machine, monkeypatch, caplog):
    monkeypatch.setattr(devices, "open_plugin", object)
    assert not devices.is_cuda_build()
    assert Device.choose().gpu is None
    assert not caplog.text
    machine("Mock")
    assert Device.choose().gpu is None
    assert "has an NVIDIA GPU, but this Caffe is CPU-only" in caplog.text
    with pytest.raises(InputError, match="setup --caffe"):
        Device.choose(0)


@pytest.mark.skipif(not NVCC or hardware.has_gpu(), reason="it needs nvcc, and no GPU")
def test_the_real_runtimes_error_is_quoted(tmp_path, monkeypatch):
    execute([NVCC, "-shared", "-Xcompiler", "-fPIC", PROBE, "-o", tmp_path / "real.so"])
    monkeypatch.setattr(devices, "open_plugin", lambda: library)
    library = ctypes.CDLL(str(tmp_path / "real.so"))
    with pytest.raises(InputError, match=r"driver version is insufficient|no CUDA-capable device"):
        Device.choose(0)


def nvcc(root, release, headers=True):
    return script(
        root / "bin/nvcc",
        f"""case $1 in
        --version) echo "Cuda compilation tools, release {release}, V{release}.86";;
        --help) echo "'sm_70','sm_75','sm_80','sm_86','sm_90','sm_90a','sm_100'";;
        *) {"true" if headers else "echo 'cublas_v2.h: No such file' >&2; false"};;
        esac""",
    )


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """A libcaffe that loads cuBLAS 12 from a toolkit beside it."""
    folder = tmp_path_factory.mktemp("libraries")
    cublas = folder / "cuda/targets/x86_64-linux/lib/libcublas.so.12"
    cublas.parent.mkdir(parents=True)
    execute([*SHARED, os.devnull, f"-Wl,-soname,{cublas.name}", "-o", cublas])
    link = f"-Wl,--no-as-needed,{cublas},-rpath,$ORIGIN/{cublas.parent.relative_to(folder)}"
    execute([*SHARED, os.devnull, link, "-o", folder / "libcaffe.so"])
    return folder


@pytest.fixture
def caffe(libraries, tmp_path):
    shutil.copytree(libraries, tmp_path, dirs_exist_ok=True)
    nvcc(tmp_path / "cuda", "12.9")
    nvcc(tmp_path / "newer", "13.0").rename(tmp_path / "path/nvcc")
    return Caffe(str(tmp_path), str(tmp_path / "libcaffe.so"), [], *[""] * 7, cuda=True)


def test_caffes_own_toolkit_is_used_and_no_other(caffe, tmp_path, monkeypatch):
    settings = toolchain.detect(caffe).settings
    assert settings["CMAKE_CUDA_COMPILER"] == str(tmp_path / "cuda/bin/nvcc")
    assert Path(settings["CUDA_cublas_LIBRARY"]).samefile(*tmp_path.rglob("libcublas.so.12"))
    nvcc(tmp_path / "cuda", "12.9", headers=False)
    with pytest.raises(SetupError, match="development packages of cuBLAS"):
        toolchain.detect(caffe)
    monkeypatch.setenv("CUDACXX", "nvcc")
    with pytest.raises(SetupError, match=r"uses CUDA 12 .*/path/nvcc is 13\.0\.86"):
        toolchain.detect(caffe)


@pytest.mark.parametrize(
    ("gpus", "targets"),
    [
        (["8.6", "8.6"], "86"),
        (["8.9", "7.5", "3.5"], "75-real;86"),
        (["12.0"], "100"),
        ([], "70-real;80-real;90-real;100"),
    ],
)
def test_the_architectures_are_those_of_the_gpus(caffe, machine, gpus, targets):
    machine(*gpus)
    assert toolchain.detect(caffe).settings["CMAKE_CUDA_ARCHITECTURES"] == targets


def test_other_tools_get_another_plugin_which_serves_where_there_are_none(
    caffe, machine, tmp_path, monkeypatch
):
    monkeypatch.setattr(plugin, "_build", lambda *_: None)
    folders = []
    for change in (
        lambda: None,
        lambda: machine("8.0"),
        lambda: monkeypatch.setenv("CUDAARCHS", "90"),
        lambda: nvcc(tmp_path / "cuda", "12.4"),
        lambda: monkeypatch.setenv("CXX", str(script(tmp_path / "cc", "echo 1"))),
        lambda: script(tmp_path / "cc", "echo 2"),
    ):
        change()
        folders.append(plugin.ensure(caffe, toolchain.detect(caffe)))
    assert len(set(filter(cache.is_finished, folders))) == 6
    monkeypatch.setenv("PATH", "/nowhere")
    assert plugin.folder_for(caffe, plugin.tools_for(caffe)) == folders[-1]
