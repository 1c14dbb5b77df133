"""`densegcrf setup`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from densegcrf.runtime import launch


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "Other commands do this by themselves. Set DENSEGCRF_CACHE to install somewhere other "
        "than your cache folder."
    )


def run(arguments: Namespace) -> None:
    runtime = launch.set_up()
    print(f"Caffe:  {runtime.prefix}\nplugin: {runtime.plugin_folder}")
