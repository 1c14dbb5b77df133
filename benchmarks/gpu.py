"""Times densegcrf.torch beside PyTorch's own Woodbury solve on a GPU."""

import tempfile
from pathlib import Path

import torch

import cases
import contenders
import measure
import report

if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "\n")
    with tempfile.TemporaryDirectory() as scratch:
        for case in cases.FIXED[:-1]:
            cases.save(Path(scratch), *cases.draw(case))
            results = {name: measure.measure(name, Path(scratch)) for name in contenders.ON_GPU}
            print(report.details({"case": case, "results": results}), flush=True)
