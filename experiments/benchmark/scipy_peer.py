"""The same discrete equations as assembled matrices, solved by SciPy and PyAMG.

Flow is along axis 0 and the sides are symmetric. Nothing here comes from bt_jax.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyamg
from scipy import sparse
from scipy.sparse import linalg


def stokes_system(pores: np.ndarray) -> tuple[list[sparse.csr_array], sparse.csr_array, np.ndarray]:
    """The viscous matrix of each component, the gradient, and the force of a unit pressure drop."""
    cells = _numbered(pores)
    blocks, gradients, forces = [], [], []
    for axis in range(3):
        width = [(int(other == axis),) * 2 for other in range(3)]
        low, high = _sides(np.pad(cells, width, constant_values=-2 if axis == 0 else -1), axis)
        is_open = (low != -1) & (high != -1)
        faces, count = _numbered(is_open), is_open.sum()
        volume = np.where((low == -2) | (high == -2), 0.5, 1.0)
        entries = []
        for across in range(3):
            area = _sides(volume, across)[0] if across else 1.0
            for here, there in (_sides(faces, across), _sides(faces, across)[::-1]):
                wall = np.where((there < 0) & (across != axis), 2.0, 1.0)
                entries += [(here, here, area * wall), (here, there, -area)]
        blocks.append(_assemble(entries, (count, count)))
        gradients.append(_assemble([(faces, high, 1.0), (faces, low, -1.0)], (count, pores.sum())))
        forces.append((low == -2)[is_open] * 1.0)
    return blocks, sparse.vstack(gradients, format="csr"), np.concatenate(forces)


def permeability(pores: np.ndarray, tolerance: float) -> float:
    """In voxel², by MINRES with algebraic multigrid on the velocities and on a Darcy operator."""
    blocks, gradient, force = stokes_system(pores)
    viscous = sparse.block_diag(blocks, format="csr")
    cycle = _multigrid(viscous)
    mobility = linalg.cg(viscous, np.ones(len(force)), M=cycle, rtol=1e-2)[0]
    darcy = _multigrid(gradient.T @ sparse.diags_array(mobility) @ gradient)
    system = sparse.block_array([[viscous, gradient], [gradient.T, None]], format="csr")

    def precondition(residual: np.ndarray) -> np.ndarray:
        momentum, mass = np.split(residual, [len(force)])
        return np.concatenate([cycle @ momentum, mass + darcy @ mass])

    rhs = np.concatenate([force, np.zeros(gradient.shape[1])])
    inverse = linalg.LinearOperator(system.shape, precondition)
    solution, failed = linalg.minres(system, rhs, M=inverse, rtol=tolerance)
    assert not failed
    return float(rhs @ solution * pores.shape[0] / pores[0].size)


def euler_steps(
    active: np.ndarray,
    washcoat: np.ndarray,
    velocities: Sequence[np.ndarray],
    parameters: dict[str, float],
    step: float,
) -> Iterator[float]:
    """The outlet's area mean after each backward Euler step (in L/u), with a fixed inlet."""
    length, cells, count = active.shape[0], _numbered(active), active.sum()
    diffusivity = np.where(washcoat, parameters["washcoat_diffusivity"], 1.0)
    diffusivity *= length**2 / parameters["Pe"]
    entries = [
        (cells, cells, 1 / step + washcoat * parameters["Da"] / parameters["Pe"]),
        (cells[0], cells[0], 2 * diffusivity[0]),
        (cells[-1], cells[-1], length * velocities[0][-1]),
    ]
    for axis in range(3):
        low, high = _sides(cells, axis)
        conductance = 2 / sum(_sides(1 / diffusivity, axis)) * ((low >= 0) & (high >= 0))
        half_flow = length * np.delete(velocities[axis], [0, -1], axis) / 2
        for cell, weight in ((low, half_flow + conductance), (high, half_flow - conductance)):
            entries += [(low, cell, weight), (high, cell, -weight)]
    matrix = _assemble(entries, (count, count))
    feed = np.zeros(active.shape)
    feed[0] = 2 * diffusivity[0] + length * velocities[0][0]
    source, outlet, cycle = feed[active], cells[-1][active[-1]], _multigrid(matrix)
    now = before = np.zeros(count)
    while True:
        rhs, guess = source + now / step, 2 * now - before
        before, (now, failed) = now, linalg.bicgstab(matrix, rhs, guess, M=cycle, rtol=1e-6)
        assert not failed
        yield now[outlet].mean()


def _numbered(mask: np.ndarray) -> np.ndarray:
    return np.where(mask, np.cumsum(mask, dtype=np.int32).reshape(mask.shape) - 1, -1)


def _sides(array: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    return np.delete(array, -1, axis), np.delete(array, 0, axis)


def _assemble(entries: list[tuple], shape: tuple[int, int]) -> sparse.csr_array:
    """Sum (rows, columns, values) into a matrix, skipping negative indices."""
    flat = [[part.ravel() for part in np.broadcast_arrays(*entry)] for entry in entries]
    rows, columns, values = map(np.concatenate, zip(*flat, strict=True))
    keep = (rows >= 0) & (columns >= 0)
    return sparse.csr_array((values[keep], (rows[keep], columns[keep])), shape=shape)


def _multigrid(matrix: sparse.sparray) -> linalg.LinearOperator:
    down, up = (("gauss_seidel", {"sweep": sweep}) for sweep in ("forward", "backward"))
    hierarchy = pyamg.ruge_stuben_solver(
        sparse.csr_array(matrix), presmoother=down, postsmoother=up, max_coarse=300
    )
    return hierarchy.aspreconditioner()
