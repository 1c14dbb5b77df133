"""`densegcrf doctor`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from densegcrf.errors import SetupError
from densegcrf.runtime import doctor


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "It installs nothing. Its status is 1 if something needs mending."


def run(arguments: Namespace) -> None:
    faults = 0
    for finding in doctor.examine():
        print(f"{finding.topic:22}{finding.state}", flush=True)
        if finding.remedy:
            print(f"{'  TO FIX':22}{finding.remedy}")
            faults += 1
    if faults:
        raise SetupError(f"{faults} of these need mending.")
