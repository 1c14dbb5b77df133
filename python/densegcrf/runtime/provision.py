"""Installs conda-forge's build of BVLC Caffe, with py-rattler. It needs no conda and no root."""

from __future__ import annotations

import json
import logging
import platform
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

from densegcrf.errors import SetupError
from densegcrf.runtime import cache
from densegcrf.runtime.steps import run_step

if TYPE_CHECKING:
    from rattler import Gateway, RepoDataRecord

LOCK = Path(__file__).with_name("lock.json")
CHANNELS = ["conda-forge"]
PLATFORMS: Any = ["linux-64", "noarch"]
# Sources are built with the locked tools. protobuf's wheel is passed over, because its compiled
# extension crashes beside Caffe's libprotobuf in the caffe binary.
PIP_INSTALL = ("-I", "-m", "pip", "install", "--no-build-isolation", "--no-binary", "protobuf")

log = logging.getLogger(__name__)


def lock() -> Any:
    """What `make lock` wrote: its `inputs`, and the pins under `conda` and `pypi`."""
    return json.loads(LOCK.read_bytes())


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
    locked = lock()
    folder = cache.entry("caffe", (pin.encode() for pin in locked["conda"] + locked["pypi"]))
    # Conda packages paste this path into their scripts unquoted, and search paths can't hold it.
    unsafe = sorted(set(str(folder)) & set("'\"`$\\:;,\n"))
    if unsafe:
        raise SetupError(
            f"Caffe can't be installed in {folder.parent}, because that path holds {unsafe[0]!r}. "
            "Set DENSEGCRF_CACHE to another folder."
        )
    return folder


def install(folder: Path) -> None:
    """Fills an empty folder with the locked environment."""
    if sys.version_info < (3, 10):
        raise SetupError("installing Caffe needs Python 3.10 or later. Install densegcrf there.")
    log.info("Installing Caffe (a 450 MB download, 2 GB on disk) in %s", folder)
    locked, python = lock(), folder / "bin/python"
    install_conda(locked["conda"], folder)
    pins = folder / "requirements.txt"
    pins.write_text("\n".join(locked["pypi"]))
    options = ("--no-deps", "--require-hashes", "--requirement", pins)
    run_step("install the packages from PyPI", [python, *PIP_INSTALL, *options])
    run_step("import pycaffe", [python, "-I", "-c", "import caffe"])


def install_conda(pins: Sequence[str], folder: Path) -> None:
    """Each download is checked against its hash."""
    import asyncio

    import rattler

    async def fill() -> None:
        records = await find(pins)
        missing = sorted(set(pins) - set(map(pin_of, records)))
        if missing:
            raise SetupError(
                f"conda-forge doesn't offer the locked package {missing[0]}. Upgrade densegcrf, or "
                "run `make lock` in its clone."
            )
        await rattler.install(records, folder, cache_dir=_downloads() / "packages")

    try:
        asyncio.run(fill())
    except SetupError:
        raise
    except Exception as error:  # py-rattler's errors share no base class.
        raise SetupError(
            f"could not install Caffe from conda-forge: {error}\nCheck the network and the free "
            "disk space, then run `densegcrf setup`. Finished downloads are kept."
        ) from error


async def find(pins: Sequence[str]) -> list[RepoDataRecord]:
    """The channel's records for those of the pins that it has."""
    names = [pin.split()[0] for pin in pins]
    found = await gateway().query(CHANNELS, PLATFORMS, names, recursive=False)
    return [record for records in found for record in records if pin_of(record) in pins]


def pin_of(record: RepoDataRecord) -> str:
    digest = (record.sha256 or b"").hex()
    return f"{record.name.normalized} {record.version} {record.build} sha256:{digest}"


def gateway() -> Gateway:
    import rattler

    return rattler.Gateway(cache_dir=_downloads() / "index", show_progress=True)


def _downloads() -> Path:
    return cache.cache_folder() / "downloads"
