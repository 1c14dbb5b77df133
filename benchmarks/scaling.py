"""Shows how time and scratch memory grow with ten times the pixels, once A is out of cache."""

import tempfile
from pathlib import Path

import cases
import measure

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for width in (129, 1290):
            case = cases.Case(1, 128, 21, 129, width)
            cases.save(Path(scratch), *cases.draw(case))
            result = measure.in_subprocess("solve", Path(scratch))
            assert result
            size = case.labels * case.height * case.width
            outputs = 4 * size * (case.dimension + 2)
            print(
                f"{case}: {1e3 * result['forward']:.0f} / {1e3 * result['both']:.0f} ms, with "
                f"{(result['peak_bytes'] - outputs) / 1e6:.1f} MB beside "
                f"{outputs / 1e6:.0f} MB of results"
            )
