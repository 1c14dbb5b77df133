"""Runs programs in Caffe's environment, setting it up first if need be."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Sequence

from densegcrf.errors import InputError
from densegcrf.runtime import cache, caffes, commands, plugin, provision, toolchain
from densegcrf.runtime.discovery import Caffe

_SITE = Path(__file__).resolve().with_name("site")


@dataclass(frozen=True)
class Runtime:
    """A Caffe, and the plugin that was built against it."""

    caffe: Caffe
    plugin_folder: Path

    def environment(self) -> dict[str, str]:
        """The caller's environment, changed so that `caffe` and `python` have the plugin."""
        variables = dict(os.environ)
        variables.pop("PYTHONHOME", None)
        for name, folders in (
            (
                "PATH",
                [
                    commands.folder_for(self.caffe, self.plugin_folder),
                    Path(self.caffe.python).parent,
                ],
            ),
            ("PYTHONPATH", [_SITE]),
        ):
            variables[name] = os.pathsep.join(filter(None, [*map(str, folders), os.getenv(name)]))
        if "OMP_WAIT_POLICY" not in variables:
            # By default the plugin's idle threads spin for milliseconds, on cores that BLAS needs.
            variables.setdefault("GOMP_SPINCOUNT", "10000")
        if not self.caffe.origin:
            variables["PYTHONNOUSERSITE"] = "1"
        variables["DENSEGCRF_PYTHON"] = self.caffe.python
        variables["DENSEGCRF_PYCAFFE"] = self.caffe.pycaffe
        variables["DENSEGCRF_SITES"] = os.pathsep.join(self.caffe.sites)
        variables["DENSEGCRF_COMMAND"] = shell_command()
        variables["DENSEGCRF_PREFIX"] = self.caffe.prefix
        variables["DENSEGCRF_PLUGIN"] = str(self.plugin_folder / plugin.LIBRARY)
        return variables


def shell_command() -> str:
    """What starts this densegcrf from the user's shell, where it may not be on the PATH."""
    if "DENSEGCRF_COMMAND" in os.environ:
        return os.environ["DENSEGCRF_COMMAND"]
    script = Path(sys.executable).with_name("densegcrf")
    if shutil.which("densegcrf") == str(script):
        return "densegcrf"
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "densegcrf"])


def set_up(caffe: Caffe | None = None, afresh: bool = False) -> Runtime:
    """Installs the packaged Caffe if it is the one, and builds the plugin, unless that is done.

    With `afresh`, a plugin that other compilers built, or one for other GPUs, doesn't count.
    """
    caffe = caffe or caffes.chosen()
    # A missing compiler is named before the download, not after it.
    tools = toolchain.detect(caffe) if afresh else plugin.tools_for(caffe)
    if not caffe.origin:
        cache.make_once(Path(caffe.prefix), provision.install)
    return Runtime(caffe, plugin.ensure(caffe, tools))


def run(command: Sequence[str]) -> NoReturn:
    """Replaces this process with the command, so that signals and the exit status are its own."""
    environment = set_up().environment()
    program = shutil.which(command[0], path=environment["PATH"])
    if program is None:
        raise InputError(f"there is no command {command[0]!r}. Try `caffe` or `python`.")
    _become(program, command, environment)


def in_caffe() -> bool:
    """Whether this is Caffe's Python."""
    prefix = os.environ.get("DENSEGCRF_PREFIX")
    return bool(prefix and Path(prefix) == Path(sys.prefix).resolve())


def python_call(code: str) -> tuple[list[str], dict[str, str]]:
    """The command and the environment that run this package's code in Caffe's Python."""
    runtime = set_up()
    environment = runtime.environment()
    # The caller's own path has packages that were built for another Python.
    environment["PYTHONPATH"] = str(_SITE)
    return [runtime.caffe.python, "-c", commands.PRELUDE + code], environment


def hand_over(argv: Sequence[str]) -> None:
    """Returns if this is Caffe's Python, and otherwise runs `densegcrf ARGV` there instead."""
    if not in_caffe():
        command, environment = python_call(commands.MAIN)
        _become(command[0], [*command, *argv], environment)


def _become(program: str, command: Sequence[str], environment: dict[str, str]) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os.execve(program, list(command), environment)
