"""Runs programs in Caffe's environment, setting it up first if need be."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Sequence

from densegcrf.errors import InputError, SetupError
from densegcrf.runtime import cache, plugin, provision

_SITE = Path(__file__).resolve().with_name("site")


@dataclass(frozen=True)
class Runtime:
    """A Caffe, and the plugin that was built against it."""

    prefix: Path
    plugin_folder: Path

    def environment(self) -> dict[str, str]:
        """The caller's environment, changed so that `caffe` and `python` have the plugin."""
        variables = dict(os.environ)
        variables.pop("PYTHONHOME", None)
        for name, folders in (
            ("PATH", [self.plugin_folder / "bin", self.prefix / "bin"]),
            ("PYTHONPATH", [_SITE]),
        ):
            variables[name] = os.pathsep.join(filter(None, [*map(str, folders), os.getenv(name)]))
        if "OMP_WAIT_POLICY" not in variables:
            # By default the plugin's idle threads spin for milliseconds, on cores that BLAS needs.
            variables.setdefault("GOMP_SPINCOUNT", "10000")
        variables["PYTHONNOUSERSITE"] = "1"
        variables["DENSEGCRF_COMMAND"] = shell_command()
        variables["DENSEGCRF_PREFIX"] = str(self.prefix)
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


def set_up() -> Runtime:
    """Installs Caffe and builds the plugin, unless that has been done."""
    reason = provision.why_unavailable()
    if reason:
        raise SetupError(f"{reason}. Use such a machine, or densegcrf.solve, which needs no Caffe.")
    prefix = provision.prefix()
    runtime = Runtime(prefix, plugin.folder_for(prefix))
    if not cache.is_finished(runtime.plugin_folder):
        plugin.require_tools()  # Before the download, not after it.
    cache.make_once(prefix, provision.install)
    cache.make_once(runtime.plugin_folder, lambda folder: plugin.build(prefix, folder))
    return runtime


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
    # Nor may a file in the current folder shadow a module.
    code = f"import sys; del sys.path[0]; {code}"
    return [str(runtime.prefix / "bin" / "python"), "-c", code], environment


def hand_over(argv: Sequence[str]) -> None:
    """Returns if this is Caffe's Python, and otherwise runs `densegcrf ARGV` there instead."""
    if not in_caffe():
        command, environment = python_call("from densegcrf.cli import main; sys.exit(main())")
        _become(command[0], [*command, *argv], environment)


def _become(program: str, command: Sequence[str], environment: dict[str, str]) -> NoReturn:
    sys.stdout.flush()
    sys.stderr.flush()
    os.execve(program, list(command), environment)
