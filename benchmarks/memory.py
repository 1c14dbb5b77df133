"""The peak memory of whole commands, on the paper's net and on large images.

The weights are random, and each phase takes two steps of one image: more would add nothing.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from densegcrf.data import scenes

STEPS = ["--weights", "random", "--batch", 1, "--iterations", 2, 2]


def peak(name: str, *arguments: object) -> None:
    command = [sys.executable, "-m", "densegcrf", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output.decode())
    print(f"| {name} | {usage.ru_maxrss * 1024 / 1e9:.1f} |", flush=True)


def photo(folder: Path, width: int, height: int) -> Path:
    scene = scenes.draw(np.random.default_rng(0))[0]
    pixels = np.tile(scene, (height // scenes.SIZE + 1, width // scenes.SIZE + 1, 1))
    Image.fromarray(pixels[:height, :width]).save(folder / f"{width}x{height}.jpg")
    return folder / f"{width}x{height}.jpg"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print("| command | peak GB |\n| --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source, out = scenes.write_set(folder, "train", 4, seed=0), ["--out", folder / "labels-out"]
        for layers, flags in (("plain", ["--plain"]), ("fast", [])):
            run = folder / layers
            peak(
                f"voc, both phases, {layers}",
                "train",
                source,
                "--task",
                "voc",
                *STEPS,
                "--out",
                run,
                *flags,
            )
            peak(f"voc, 513x513, {layers}", "predict", run, photo(folder, 513, 513), *out, *flags)
        peak("voc, 2048x1024, fast", "predict", run, photo(folder, 2048, 1024), *out)
        run = folder / "small"
        peak("ResNet-18, both phases, fast", "train", source, "--classes", 21, *STEPS, "--out", run)
        peak("ResNet-18, 6000x6000, fast", "predict", run, photo(folder, 6000, 6000), *out)


if __name__ == "__main__":
    main()
