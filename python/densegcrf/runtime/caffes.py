"""The Caffe in use: the packaged one, or the user's own build."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path

from densegcrf import atomic
from densegcrf.errors import SetupError
from densegcrf.runtime import cache, provision
from densegcrf.runtime.discovery import Caffe, discover, stamp_of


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
    caffe = discover(Path(caffe.origin), Path(caffe.python))
    choose(caffe)
    return caffe


def choose(caffe: Caffe) -> None:
    if caffe.origin:
        _choice().parent.mkdir(parents=True, exist_ok=True)
        atomic.write_json(_choice(), dataclasses.asdict(caffe))
    else:
        _choice().unlink(missing_ok=True)


def _choice() -> Path:
    return cache.cache_folder() / "own-caffe.json"
