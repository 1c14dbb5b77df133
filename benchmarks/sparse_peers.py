"""SciPy's best on the sparse G-CRF. Whatever can be prepared or tuned is, outside the timing."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import timeit
from typing import Any, Callable, Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

ACCURACY = 1e-6  # What solve_sparse proves by default.
MEMORY_LIMIT = 8e9
DIRECTIONS = [(0, 1), (1, 0), (1, 1), (1, -1), (0, 2), (2, 0)]


def error(actual: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(actual.ravel() - exact.ravel()) / np.linalg.norm(exact))


def _assemble(blocks: np.ndarray) -> Any:
    """I + W + W's absolute row sums, in float64, from blocks[k, l, m, row, column].

    A pixel's labels are adjacent, so the matrix is made of dense blocks.
    """
    _, labels, _, height, width = blocks.shape
    pixel = np.arange(height * width).reshape(height, width)
    starts, ends, data = [pixel.ravel()], [pixel.ravel()], [np.zeros((pixel.size, labels, labels))]
    for (down, across), planes in zip(DIRECTIONS, blocks):
        here = np.s_[: height - down, max(0, -across) : width - max(0, across)]
        start = pixel[here].ravel()
        end = start + down * width + across
        values = np.moveaxis(planes, (0, 1), (2, 3))[here].reshape(-1, labels, labels)
        starts += [start, end]
        ends += [end, start]
        data += [values, values.swapaxes(1, 2)]
    rows, columns, values = map(np.concatenate, (starts, ends, data))
    order = np.lexsort((columns, rows))
    pointers = np.searchsorted(rows[order], np.arange(pixel.size + 1))
    values = values[order]
    diagonal = 1 + np.add.reduceat(np.abs(values).sum(2), pointers[:-1])
    own = np.flatnonzero(rows[order] == columns[order])
    values[own[:, None], np.arange(labels), np.arange(labels)] = diagonal
    return sparse.bsr_matrix((values, columns[order], pointers))


def _product_time(layout: tuple[Any, bool]) -> float:
    operator = layout[0]
    ones = np.ones(operator.shape[0], operator.dtype)
    return min(timeit.repeat(lambda: operator @ ones, number=1, repeat=5))


class System:
    """matrix @ x = sides, which has a column for each right-hand side."""

    def __init__(self, matrix: Any, sides: np.ndarray) -> None:
        self.matrix, self.sides = matrix, sides
        # Scaling by the diagonal gives cg our preconditioner, at no cost to its steps.
        self.scale = matrix.diagonal()[:, None] ** -0.5
        self.scaled = matrix.copy()
        by_block = self.scale.reshape(-1, matrix.blocksize[0])
        self.scaled.data *= np.repeat(by_block, np.diff(matrix.indptr), 0)[:, :, None]
        self.scaled.data *= by_block[matrix.indices][:, None, :]

    def _together(self, matrix: Any) -> Any:
        """An operator on all the right-hand sides at once."""
        size, shape = self.sides.size, self.sides.shape
        return linalg.LinearOperator(
            (size, size), lambda v: (matrix @ v.reshape(shape)).ravel(), dtype=matrix.dtype
        )

    def exact(self) -> np.ndarray:
        sides = (self.scale * self.sides).ravel()
        scaled_x = linalg.cg(
            self._together(self.scaled), sides, rtol=1e-10 * self.scale.min() ** 2
        )[0]
        x = self.scale * scaled_x.reshape(self.sides.shape)
        assert np.linalg.norm(self.matrix @ x - self.sides) < 1e-7 * np.linalg.norm(x)
        return x

    def _layouts(self, dtype: type) -> Iterator[tuple[Any, bool]]:
        """Operators, each with whether it wants one right-hand side after another."""
        matrix = self.scaled.astype(dtype)
        by_rows = matrix.tocsr()
        by_rows.eliminate_zeros()
        yield self._together(by_rows), False
        if matrix.blocksize[0] > 1:
            yield self._together(matrix), False
        else:
            yield sparse.block_diag([by_rows] * self.sides.shape[1], "dia"), True

    def tuned_cg(self, exact: np.ndarray) -> functools.partial[Any]:
        """cg in the fastest layout and type, stopped by an oracle as soon as it is accurate."""
        for dtype in (np.float32, np.float64):
            operator, by_column = min(self._layouts(dtype), key=_product_time)
            order: Any = "F" if by_column else "C"
            scale = np.broadcast_to(self.scale, exact.shape).ravel(order)
            sides = (scale * self.sides.ravel(order)).astype(dtype)
            if steps := _steps_needed(operator, sides, scale, exact.ravel(order)):
                return functools.partial(linalg.cg, operator, sides, rtol=0, maxiter=steps)
        raise RuntimeError("cg can't reach the accuracy.")

    def factor_bytes(self) -> float:
        """About the size of L and U in float32, from the fill that the grid of pixels makes."""
        matrix = self.matrix
        grid = sparse.csr_matrix((np.ones(len(matrix.indices)), matrix.indices, matrix.indptr))
        factors = _factorise((grid + 20 * sparse.identity(grid.shape[0])).tocsc())
        return 4.0 * (factors.L.nnz + factors.U.nnz) * matrix.blocksize[0] ** 2

    def splu(self, exact: np.ndarray, on_start: Callable[[], None]) -> Callable[[], Any]:
        """In float32, if that is accurate. It tries once, after calling on_start()."""
        for dtype in (np.float32, np.float64):
            matrix, sides = self.matrix.astype(dtype).tocsc(), self.sides.astype(dtype, order="F")
            matrix.eliminate_zeros()
            on_start()
            if error(_factorise(matrix).solve(sides), exact) <= ACCURACY:
                break
        return lambda: _factorise(matrix).solve(sides)


def _steps_needed(operator: Any, sides: np.ndarray, scale: np.ndarray, exact: np.ndarray) -> int:
    """Zero if cg stalls first."""
    errors = []

    def look(x: np.ndarray) -> None:
        errors.append(error(scale * x, exact))
        if errors[-1] <= ACCURACY:
            raise StopIteration

    with contextlib.suppress(StopIteration):
        linalg.cg(operator, sides, rtol=1e-12, callback=look)
    return len(errors) if errors[-1] <= ACCURACY else 0


def _factorise(matrix: Any) -> Any:
    """With SuperLU's settings for a symmetric, diagonally dominant matrix."""
    return linalg.splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})


def systems(unary: np.ndarray, weights: np.ndarray, neighbors: int, potts: bool) -> list[System]:
    """One image's system; or, for Potts, the mean's and the deviations'."""
    labels, height, width = unary.shape
    sides = np.ascontiguousarray(unary.reshape(labels, -1).T, float)
    if not potts:
        blocks = weights.reshape(neighbors // 2, labels, labels, height, width)
        return [System(_assemble(blocks), sides.reshape(-1, 1))]
    mean, blocks = sides.mean(1, keepdims=True), weights[:, None, None].astype(float)
    return [
        System(_assemble((labels - 1) * blocks), mean),
        System(_assemble(-blocks), sides - mean),
    ]


def time_splu(
    systems: list[System], exact: list[np.ndarray], timed: Callable[..., float], give_up: float
) -> float | str:
    """The time to factorise and solve, or why there is none."""
    if max(system.factor_bytes() for system in systems) > MEMORY_LIMIT:
        return "over 8 GB"
    context = multiprocessing.get_context("fork")
    started = context.Event()
    trial = context.Process(target=systems[-1].splu, args=(exact[-1], started.set))
    trial.start()
    started.wait(120)
    trial.join(give_up)
    if trial.is_alive():
        trial.kill()
        trial.join()
        return f"> {1e3 * give_up:.0f}"
    if trial.exitcode:
        return "failed"
    return sum(timed(system.splu(x, lambda: None)) for system, x in zip(systems, exact))
