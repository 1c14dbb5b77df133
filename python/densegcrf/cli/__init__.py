"""The command line. A command's module has `add_NAME(parser)` and `run_NAME(arguments)`."""

from __future__ import annotations

import argparse
import errno
import importlib
import io
import logging
import sys
from typing import Sequence

from densegcrf.errors import DenseGCRFError
from densegcrf.runtime import team

_COMMANDS = {  # By module.
    "training": {
        "demo": "train on drawn scenes, and draw the result",
        "train": "train both phases on labelled images, or resume",
        "generate": "write a run's nets, solvers and first weights, without training",
        "grid": "the paper's Table 1: the pairwise stream's depth against the embeddings' length",
        "compare": "the paper's Table 3: unary, Potts and dense G-CRF, post-processed or not",
    },
    "models": {
        "predict": "label images with a trained run",
        "evaluate": "score a trained run, or a folder of predictions",
        "tune": "choose a run's settings for the dense CRF, or for --refine",
        "export": "copy what prediction needs from a run to a folder that can be moved",
    },
    "refine": {"refine": "sharpen any model's masks along the photos' edges"},
    "attach": {"attach": "add the pairwise stream and the CRF to a net of your own"},
    "cutout": {"cutout": "cut an object out of a photo, or turn boxes into training masks"},
    "dataset": {"dataset": "list one of the paper's data sets, from its publishers' downloads"},
    "environment": {
        "setup": "install Caffe or take yours, and build the plugin against it",
        "doctor": "say what is in use and what is missing, and check the layers",
        "run": "run caffe, python or any command with Caffe and the plugin ready",
    },
}


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="densegcrf", description="Exact, fully connected Gaussian CRFs in stock Caffe."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for home, summaries in _COMMANDS.items():
        for name, summary in summaries.items():
            command = commands.add_parser(name, help=summary, description=summary)
            if argv[:1] == [name]:
                module = importlib.import_module(f"{__name__}.{home}")
                getattr(module, f"add_{name}")(command)
                command.set_defaults(handler=getattr(module, f"run_{name}"), argv=argv)
    return parser.parse_args(argv or ["--help"])


def main(argv: Sequence[str] | None = None) -> int:
    team.share_cores()
    arguments = parse(list(sys.argv[1:] if argv is None else argv))
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("densegcrf")
    log.handlers[:], log.level = [logging.StreamHandler()], logging.INFO
    status = _run(arguments)
    sys.stdout.flush()
    team.TEAM.leave(status)
    return status


def _run(arguments: argparse.Namespace) -> int:
    try:
        arguments.handler(arguments)
    except (DenseGCRFError, OSError, ModuleNotFoundError, MemoryError) as error:
        print(f"error: {_explained(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(": ".join(["interrupted", *interrupt.args]), file=sys.stderr)
        return 130
    return 0


def _explained(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory. Use smaller images, or free some."
    if isinstance(error, ModuleNotFoundError):
        return f"{error}. `densegcrf doctor` says what to install."
    if isinstance(error, FileExistsError):
        return f"{error.filename} is a file, where a folder is needed. Choose another path."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{error.filename or 'a file'} can't be written: {error.strerror}. Free some space."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}. Check the path, and its disk."
    return str(error)
