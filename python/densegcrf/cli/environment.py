"""The commands that set up, check and enter Caffe's environment."""

from __future__ import annotations

from argparse import REMAINDER, ArgumentParser, Namespace
from pathlib import Path

from densegcrf.errors import InputError, SetupError
from densegcrf.runtime import caffes, doctor, launch
from densegcrf.runtime.discovery import discover


def add_setup(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Other commands do this by themselves, with the Caffe that was last chosen. Run it "
        "again after changing the compilers or the GPU. Set DENSEGCRF_CACHE to install somewhere "
        "other than your cache folder."
    )
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--caffe",
        type=Path,
        metavar="PATH",
        help="use your own: a Make or CMake build, or a prefix",
    )
    group.add_argument("--packaged", action="store_true", help="go back to conda-forge's Caffe")
    parser.add_argument(
        "--python", type=Path, metavar="PATH", help="your Caffe's Python, if it isn't found"
    )


def run_setup(arguments: Namespace) -> None:
    if arguments.caffe:
        caffe = discover(arguments.caffe, arguments.python)
    elif arguments.python:
        raise InputError("--python is for your own Caffe. Name that with --caffe.")
    else:
        caffe = caffes.packaged() if arguments.packaged else caffes.chosen()
    runtime = launch.set_up(caffe, afresh=True)
    caffes.choose(caffe)
    print(f"Caffe:  {caffe.origin or caffe.prefix}\nplugin: {runtime.plugin_folder}")
    if caffe.origin:
        print(f"Python: {caffe.python}\n`densegcrf doctor` checks the layers in it.")


def add_doctor(parser: ArgumentParser) -> None:
    parser.epilog = "It installs nothing. Its status is 1 if something needs mending."


def run_doctor(arguments: Namespace) -> None:
    faults = 0
    for finding in doctor.examine():
        print(f"{finding.topic:22}{finding.state}", flush=True)
        if finding.remedy:
            print(f"{'  TO FIX':22}{finding.remedy}")
            faults += 1
    if faults:
        raise SetupError(f"{faults} of these need mending.")


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("command", nargs=REMAINDER, help="the command, and its arguments")


def run_run(arguments: Namespace) -> None:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise InputError("name a command, as in `densegcrf run python script.py`.")
    launch.run(command)
