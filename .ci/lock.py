"""Locks the packaged Caffe's environment to what pyproject.toml declares. `make lock` runs this."""

from __future__ import annotations

import argparse
import asyncio
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import rattler
import tomli
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from densegcrf import atomic
from densegcrf.runtime import provision

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
# The oldest machine that the lock must suit, whichever machine renews it.
MACHINE = {"__unix": "0", "__linux": "3.10", "__glibc": "2.17"}


def declared(pyproject: Path = PYPROJECT) -> dict[str, Any]:
    """The lock's inputs. `python` is what densegcrf itself needs in any Caffe's Python."""
    document = tomli.loads(pyproject.read_text(encoding="utf-8"))
    project, table = document["project"], document["tool"]["densegcrf"]["lock"]
    lines = project["dependencies"] + project["optional-dependencies"]["caffe"]
    python, conda, pypi = {}, list(table["conda"]), list(table["pypi"])
    for wanted in map(Requirement, lines):
        name, versions = wanted.name, wanted.specifier
        applies = not wanted.marker or wanted.marker.evaluate({"python_version": "3.8"})
        if applies and name not in table["only-for-set-up"]:
            python[name] = f"{name}{versions}"
            if name in table["from-pypi"]:
                pypi.append(python[name])
            else:
                conda.append(f"{table['conda-names'].get(name, name)}{versions}")
    return {"python": python, "caffe": table["caffe"], "conda": conda, "pypi": pypi}


async def solve_conda(inputs: dict[str, Any], kept: list[str]) -> list[str]:
    sources, platforms, gateway = provision.CHANNELS, provision.PLATFORMS, provision.gateway()
    records = await rattler.solve(
        sources,
        inputs["conda"],
        gateway,
        platforms,
        locked_packages=await provision.find(kept),
        virtual_packages=[
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in MACHINE.items()
        ],
    )
    caffe = await gateway.query(sources, platforms, [inputs["caffe"]], recursive=False)
    return sorted(map(provision.pin_of, [*records, caffe[0][0]]))


def solve_pypi(wanted: list[str], conda: list[str], kept: list[str]) -> list[str]:
    """Asks the environment's own pip, which knows what the conda packages already provide."""
    ranges = {canonicalize_name(each.name): each.specifier for each in map(Requirement, wanted)}
    versions = dict(pin.split()[0].split("==") for pin in kept)
    constraints = [
        f"{name}=={version}"
        for name, version in versions.items()
        if name not in ranges or version in ranges[name]
    ]
    with tempfile.TemporaryDirectory() as scratch:
        prefix, limits, report = (Path(scratch, name) for name in ("env", "limits", "report"))
        provision.install_conda(conda, prefix)
        limits.write_text("\n".join(constraints))
        options = ["--quiet", "--dry-run", "--constraint", limits, "--report", report]
        subprocess.run(
            [prefix / "bin/python", *provision.PIP_INSTALL, *options, *wanted], check=True
        )
        chosen = json.loads(report.read_bytes())["install"]
    return sorted(
        f"{canonicalize_name(each['metadata']['name'])}=={each['metadata']['version']} "
        f"--hash=sha256:{each['download_info']['archive_info']['hashes']['sha256']}"
        for each in chosen
    )


def renew(upgrade: bool) -> None:
    inputs, old = declared(), provision.lock()
    conda = asyncio.run(solve_conda(inputs, [] if upgrade else old["conda"]))
    pypi = old["pypi"]
    if upgrade or inputs["pypi"] != old["inputs"]["pypi"] or set(old["conda"]) - set(conda):
        pypi = solve_pypi(inputs["pypi"], conda, [] if upgrade else pypi)
    atomic.write_json(provision.LOCK, {"inputs": inputs, "conda": conda, "pypi": pypi})
    before, after = {*old["conda"], *old["pypi"]}, {*conda, *pypi}
    for pin in sorted(before ^ after):
        print("+" if pin in after else "-", *pin.split()[:-1])
    print(f"{len(after)} packages are locked.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upgrade", action="store_true", help="keep none of the present pins")
    renew(parser.parse_args().upgrade)
