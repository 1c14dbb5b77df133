"""Tries Caffe in a child process, since a failed check in Caffe kills the process that made it."""

from __future__ import annotations

import faulthandler
import os
import pickle
import re
import resource
import signal
import sys
import tempfile
from typing import IO, Any, Callable, NoReturn, TypeVar

from densegcrf.errors import InputError
from densegcrf.runtime.pycaffe import quiet_caffe

T = TypeVar("T")


class CaffeAbort(InputError):
    """The message is that of the check that failed. The caller adds the file and the remedy."""


def attempt(work: Callable[[], T]) -> T:
    """Calls `work` in a forked child, on the CPU. Its result, or its exception, is pickled."""
    sys.stdout.flush()
    sys.stderr.flush()
    # Files, not pipes, which any process that the child started would hold open.
    with tempfile.TemporaryFile() as log, tempfile.TemporaryFile() as answer:
        child = os.fork()
        if not child:
            _work_and_exit(work, answer, log)
        try:
            status = os.waitpid(child, 0)[1]
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        log.seek(0)
        answer.seek(0)
        if status:
            checks = re.findall(r"^F\d+ [^\]]*\] (.*)", log.read().decode(errors="replace"), re.M)
            cause = f"Caffe died of signal {os.WTERMSIG(status)}"
            raise CaffeAbort(checks[0].strip()[:400] if checks else cause)
        result, error = pickle.load(answer)
    if error:
        raise error
    return result  # type: ignore[no-any-return]


def _work_and_exit(work: Callable[[], Any], answer: IO[bytes], log: IO[bytes]) -> NoReturn:
    try:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()
        os.dup2(log.fileno(), 2)
        try:
            quiet_caffe().set_mode_cpu()
            answer.write(pickle.dumps((work(), None)))
        except Exception as error:
            answer.write(pickle.dumps((None, error)))
        answer.flush()
        os._exit(0)
    finally:
        os._exit(1)
