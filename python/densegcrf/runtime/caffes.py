"""The Caffe in use: the packaged one, or the user's own build."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path

from densegcrf import atomic
from densegcrf.errors import SetupError
from densegcrf.runtime import cache, provision


@dataclass(frozen=True)
class Caffe:
    """Where its parts are.

    Attributes:
        origin: The folder that the user named, or "" for the packaged one.
        pycaffe: The folder that holds the package `caffe`.
        prefix: Its Python's `sys.prefix`, and `sites` are that Python's folders of packages.
        stamp: The library's size and time, which show when it has been rebuilt.
    """

    origin: str
    library: str
    includes: list[str]
    glog: str
    protobuf: str
    protoc: str
    binary: str
    pycaffe: str
    python: str
    prefix: str
    sites: list[str] = dataclasses.field(default_factory=list)
    cuda: bool = False
    stamp: str = ""


def packaged() -> Caffe:
    """It may not have been installed yet."""
    reason = provision.why_unavailable()
    if reason:
        raise SetupError(
            f"{reason}. Name your own with `densegcrf setup --caffe`, or use densegcrf.solve, "
            "which needs no Caffe."
        )
    root = provision.prefix()
    return Caffe(
        origin="",
        library=f"{root}/lib/libcaffe.so",
        includes=[f"{root}/include"],
        glog=f"{root}/lib/libglog.so",
        protobuf=f"{root}/lib/libprotobuf.so",
        protoc=f"{root}/bin/protoc",
        binary=f"{root}/bin/caffe",
        pycaffe=f"{root}/lib/python3.8/site-packages",
        python=f"{root}/bin/python",
        prefix=str(root),
    )


def chosen() -> Caffe:
    """The one that `setup --caffe` last named, or else the packaged one."""
    try:
        caffe = Caffe(**json.loads(_choice().read_text(encoding="utf-8")))
        if stamp_of(Path(caffe.library)) == caffe.stamp:
            return caffe
    except (OSError, ValueError, TypeError) as error:
        if not _choice().exists():
            return packaged()
        raise SetupError(
            f"your own Caffe can't be used: {error}. Name it again with `densegcrf setup --caffe "
            "PATH`, or go back with `densegcrf setup --packaged`."
        ) from None
    from densegcrf.runtime.discovery import discover

    caffe = discover(Path(caffe.origin), Path(caffe.python))
    choose(caffe)
    return caffe


def choose(caffe: Caffe) -> None:
    if caffe.origin:
        _choice().parent.mkdir(parents=True, exist_ok=True)
        atomic.write_json(_choice(), dataclasses.asdict(caffe))
    else:
        _choice().unlink(missing_ok=True)


def stamp_of(library: Path) -> str:
    status = library.stat()
    return f"{status.st_size} {status.st_mtime_ns}"


def _choice() -> Path:
    return cache.cache_folder() / "own-caffe.json"
