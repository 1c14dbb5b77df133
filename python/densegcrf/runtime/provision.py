"""Installs conda-forge's build of BVLC Caffe, with py-rattler. It needs no conda and no root."""

from __future__ import annotations

import platform
import sys
from pathlib import Path

from densegcrf.errors import SetupError
from densegcrf.runtime import cache
from densegcrf.runtime.steps import run_step

# The package's own list of dependencies can't be satisfied, so it is added to these as it is.
_CAFFE = "caffe ==1.0 py38h651ffd7_210"
_LIBRARIES = (
    "python=3.8",
    "boost=1.72",
    "gflags=2.2.2",
    "glog=0.4",
    "hdf5=1.10.6",
    "leveldb=1.20",
    "lmdb",
    "libopencv=4.3.0",  # libcaffe links this version without saying so.
    "libprotobuf=3.12.3",  # caffe.pb.h compiles against no other.
    "libblas[build=*openblas]",
    "libopenblas[build=pthreads*]",  # The OpenMP build deadlocks in the teams that OpenCV shrinks.
    "_openmp_mutex[build=*gnu]",
    "openblas",
    # pycaffe imports these.
    "numpy",
    "scikit-image",
    "scipy",
    "six",
    # This package imports these.
    "filelock",
    "huggingface_hub",
    "jinja2",
    "matplotlib-base",
    "mpi4py",
    "mpich",
    "pillow",
    "pip",
    "platformdirs",
    "safetensors",
    "tqdm",
)
# Pure Python: the compiled extension crashes beside Caffe's libprotobuf in the caffe binary.
_PROTOBUF = ("--no-binary", "protobuf", "protobuf==3.20.3")
_DENSE_CRF = "pydensecrf2==1.1"  # It has no wheel for Python 3.8, so pip compiles it.


def why_unavailable() -> str | None:
    """Why there is no Caffe package for this machine, or None if there is one."""
    if (platform.system(), platform.machine()) == ("Linux", "x86_64"):
        return None
    return (
        f"conda-forge's Caffe is for Linux on x86-64, and this is {platform.system()} on "
        f"{platform.machine()}"
    )


def prefix() -> Path:
    """Where Caffe's environment is, or will be."""
    specs = (_CAFFE, *_LIBRARIES, *_PROTOBUF, _DENSE_CRF)
    folder = cache.entry("caffe", (spec.encode() for spec in specs))
    # Conda packages paste this path into their scripts unquoted, and search paths can't hold it.
    unsafe = sorted(set(str(folder)) & set("'\"`$\\:;,\n"))
    if unsafe:
        raise SetupError(
            f"Caffe can't be installed in {folder.parent}, because that path holds {unsafe[0]!r}. "
            "Set DENSEGCRF_CACHE to another folder."
        )
    return folder


def install(folder: Path) -> None:
    """Fills an empty folder with the environment."""
    import asyncio

    if sys.version_info < (3, 10):
        raise SetupError("installing Caffe needs Python 3.10 or later. Install densegcrf there.")
    print(f"Installing Caffe (a 450 MB download, 2 GB on disk) in {folder}", file=sys.stderr)
    try:
        asyncio.run(_install_packages(folder))
    except Exception as error:  # py-rattler's errors share no base class.
        raise SetupError(
            f"could not install Caffe from conda-forge: {error}\nCheck the network and the free "
            "disk space, then run `densegcrf setup`. Finished downloads are kept."
        ) from error
    python = (folder / "bin" / "python", "-I")
    pip_install = (*python, "-m", "pip", "install", "--no-deps")
    run_step("install protobuf", [*pip_install, "--no-build-isolation", *_PROTOBUF])
    run_step("build pydensecrf", [*pip_install, _DENSE_CRF])
    run_step("import pycaffe", [*python, "-c", "import caffe"])


async def _install_packages(folder: Path) -> None:
    import rattler

    downloads = cache.cache_folder() / "downloads"
    gateway = rattler.Gateway(cache_dir=downloads / "index", show_progress=True)
    records = await rattler.solve(
        ["conda-forge"],
        _LIBRARIES,
        gateway=gateway,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    found = await gateway.query(["conda-forge"], ["linux-64"], [_CAFFE], recursive=False)
    await rattler.install([*records, found[0][0]], folder, cache_dir=downloads / "packages")
