"""`densegcrf run`."""

from __future__ import annotations

from argparse import REMAINDER, ArgumentParser, Namespace

from densegcrf.errors import InputError
from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("command", nargs=REMAINDER, help="the command, and its arguments")


def run(arguments: Namespace) -> None:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise InputError("name a command, as in `densegcrf run python script.py`.")
    launch.run(command)
