"""Turns the benchmark's rows into text and a plot."""

from __future__ import annotations

from pathlib import Path
from statistics import geometric_mean
from typing import Any, Dict

from contenders import OURS

Row = Dict[str, Any]
PASSES = {"forward": "forward", "both": "forward + backward"}


def _ms(result: dict[str, float]) -> str:
    times = (1e3 * result[key] for key in PASSES)
    return " / ".join(f"{time:.3g}" if time < 1000 else f"{time:.0f}" for time in times)


def _counted_peers(row: Row) -> dict[str, Any]:
    """Past a stiffness of 1e4, only those that meet our accuracy bounds."""
    return {
        name: result
        for name, result in row["results"].items()
        if name not in OURS
        and result
        and (
            row["stiffness"] <= 1e4
            or (result["x_error"] <= 1e-5 and result["gradient_error"] <= 1e-4)
        )
    }


def fastest_peer(row: Row) -> dict[str, float]:
    return {key: min(peer[key] for peer in _counted_peers(row).values()) for key in PASSES}


def speedup(row: Row, name: str, key: str) -> float:
    return fastest_peer(row)[key] / row["results"][name][key]


def details(row: Row) -> str:
    lines = [f"n, D, L, grid = {row['case']}"]
    for name, result in row["results"].items():
        lines.append(
            f"  {name:26}{_ms(result):>18} ms   error {result['x_error']:.0e} / "
            f"{result['gradient_error']:.0e}   peak {result['peak_bytes'] / 1e6:7.1f} MB"
            if result
            else f"  {name:26}its Cholesky factorisation failed"
        )
    return "\n".join(lines) + "\n"


def table(rows: list[Row]) -> str:
    """Markdown. Each cell is forward / forward + backward, or x / gradients for errors."""
    interfaces = [name for name in OURS if name in rows[0]["results"]]
    header = ["n, D, L, grid", *interfaces, "fastest peer", "speed-up", "of the limit"]
    lines = [[*header, "error", "peer's error", "MB", "peer's MB"]]
    lines.append(["---"] * len(lines[0]))
    for row in rows:
        ours = row["results"]["solve"]
        pair = ours, min(_counted_peers(row).values(), key=lambda peer: peer["both"])
        lines.append(
            [
                row["case"],
                *(_ms(row["results"][name]) for name in interfaces),
                _ms(fastest_peer(row)),
                " / ".join(f"{speedup(row, 'solve', key):.1f}" for key in PASSES),
                " / ".join(f"{row['limit'][key] / ours[key]:.0%}" for key in PASSES),
                *(f"{one['x_error']:.0e} / {one['gradient_error']:.0e}" for one in pair),
                *(f"{one['peak_bytes'] / 1e6:.1f}" for one in pair),
            ]
        )
    text = [f"| {' | '.join(line)} |" for line in lines] + [""]
    mild = [row for row in rows if row["stiffness"] <= 1e4]
    for name in interfaces if mild else []:
        for key, title in PASSES.items():
            ratios = [speedup(row, name, key) for row in mild]
            text.append(
                f"{name}, {title}: {geometric_mean(ratios):.2f}x the fastest peer in geometric "
                f"mean, and {min(ratios):.2f}x at worst"
            )
    return "\n".join(text)


def plot(rows: list[Row], path: Path) -> None:
    """Each contender's speed, relative to the fastest peer's."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 1.6 + 0.27 * len(rows)), layout="constrained")
    names = list(dict.fromkeys(name for row in rows for name in row["results"]))
    for axis, (key, title) in zip(figure.subplots(1, 2, sharey=True), PASSES.items()):
        for name in names:
            points = [
                (speedup(row, name, key), index)
                for index, row in enumerate(rows)
                if name in (OURS.keys() & row["results"]) or name in _counted_peers(row)
            ]
            if points:
                label = f"densegcrf {name}" if name in OURS else name
                axis.scatter(*zip(*points), s=28, marker="o" if name in OURS else "x", label=label)
        ticks = [1 / 64, 1 / 16, 1 / 4, 1, 2, 4, 8]
        axis.set(xscale="log", title=title, xlabel="speed, relative to the fastest peer")
        axis.set_xticks(ticks, [f"{t:g}" if t >= 1 else f"1/{1 / t:g}" for t in ticks])
        axis.set_yticks(range(len(rows)), [row["case"] for row in rows])
        axis.minorticks_off()
        axis.set_ylim(len(rows) - 0.5, -0.5)
        axis.grid(alpha=0.3)
    figure.axes[0].set_ylabel("n, D, L, grid")
    figure.legend(*axis.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=90)
