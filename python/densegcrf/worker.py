"""A process that answers requests over pipes, in this Python or in another.

The pools in libraries feed their workers from threads, which stall since pycaffe never releases
the GIL, and they can't start another Python. Forking is unsafe under CUDA and MPI.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import weakref
from contextlib import suppress
from typing import Any, Callable, Mapping, Sequence

from densegcrf.errors import DenseGCRFError, SetupError

MAIN = f"from {__name__} import serve; serve()"


class Worker:
    """Runs `command`, which must execute MAIN. There `make(*arguments)` gives the function that
    answers each request. The first answer is None. It ends when this object or its process does."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        make: Callable[..., Callable[[Any], Any]],
        *arguments: Any,
    ) -> None:
        # In a session of its own, since Ctrl-C is the caller's to handle.
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process: Any = subprocess.Popen(
            command, env=environment, start_new_session=True, **pipes
        )
        self._owner, self._owed = os.getpid(), 0
        self.close = weakref.finalize(self, _stop, self.process, self._owner)
        self.send((make, arguments))

    @property
    def idle(self) -> bool:
        """Not after a call was cut short, nor in a forked child: answers could get mixed up."""
        return not self._owed and self._owner == os.getpid()

    def send(self, request: Any) -> None:
        self._owed += 1
        with suppress(BrokenPipeError):  # `receive` says so.
            _write(self.process.stdin, request)

    def receive(self) -> Any:
        """The answer to the oldest request, or its error."""
        try:
            answer = pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise SetupError(
                f"a worker process died with status {self.process.wait()}; a negative one is a "
                "signal, such as the kill for lack of memory. Try again."
            ) from None
        self._owed -= 1
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nothing that is printed may get in between.
    function = None
    with suppress(EOFError, BrokenPipeError):  # The caller has gone.
        while True:
            request, answer = pickle.load(sys.stdin.buffer), None
            try:
                if function:
                    answer = function(request)
                else:
                    function = request[0](*request[1])
            except (DenseGCRFError, OSError) as error:
                answer = error
            _write(answers, answer)
    os._exit(0)


def _write(pipe: Any, value: Any) -> None:
    pickle.dump(value, pipe, protocol=5)
    pipe.flush()


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.communicate()
