"""Gaussian process regression with tinygp: one kernel, shared by all times.

Length scales, axis stretches and noise minimise the leave-one-out error. The marginal likelihood
is no guide here: for curves as smooth as these it is ruled by rounding.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from scipy.optimize import minimize
from tinygp import kernels
from tinygp.noise import Diagonal
from tinygp.solvers import DirectSolver

from bt_jax.surrogates.box import Box, bend, corners, edge_design
from bt_jax.surrogates.regressor import Regressor, Samples, padded, principal_modes

Kernel = Literal["rbf", "matern", "rational_quadratic"]

KERNELS: dict[str, Callable[[], kernels.Kernel]] = {
    "rbf": kernels.ExpSquared,
    "matern": lambda: kernels.Matern52(distance=kernels.L2Distance()),
    "rational_quadratic": lambda: kernels.RationalQuadratic(
        alpha=2.0, distance=kernels.L2Distance()
    ),
}

_JITTER = 3e-14  # the least noise variance; Cholesky fails not far below
_ROUGHNESS = 1e-13  # the cost of large weights, whose rounding makes predictions rough
_BLOCK = 128  # points are padded to a multiple of this, so that few shapes are compiled
_MOST_TO_TUNE = 3 * _BLOCK


class Process(Regressor):
    """The posterior of a process with unit prior variance around the mean curve.

    Attributes:
        centres: The training points, bent and divided by `lengths`.
        cholesky: The lower factor of their covariance, `noise` included.
    """

    method = "gp"
    weights: Array
    stretch: Array
    lengths: Array
    noise: Array
    centres: Array
    cholesky: Array
    kernel: str = eqx.field(static=True)

    def features(self, point: Array) -> Array:
        """One, for the mean curve, and the covariance with each training point."""
        scaled = bend(point, self.stretch) / self.lengths
        covariance = KERNELS[self.kernel]()(scaled[None], self.centres)[0]
        return jnp.concatenate([jnp.ones(1), covariance])

    def deviation(self, point: Array) -> Array:
        """The standard deviation of a new observation at `point`, over the prior's."""
        explained = solve_triangular(self.cholesky, self.features(point)[1:], lower=True)
        return jnp.sqrt(jnp.maximum(1 - explained @ explained, 0) + self.noise)


def fit(
    box: Box,
    points: np.ndarray,
    curves: np.ndarray,
    seed: int,
    *,
    kernel: Kernel = "rbf",
    stretch_axes: bool = True,
) -> Process:
    """The process through `curves` at `points` of the unit box."""
    count, mean = len(points), curves.mean(axis=0)
    _, distinct = np.unique(points, axis=0, return_index=True)  # a twin gives a left-out point away
    chosen = np.random.default_rng(seed).permutation(distinct)[:_MOST_TO_TUNE]
    log_stretch = box.log_stretch * stretch_axes
    settings = _tune(kernel, points[chosen], curves[chosen] - mean, log_stretch)
    lengths, stretch, noise = _unpack(settings, log_stretch)
    centres = bend(points, stretch) / lengths
    data = padded(centres, curves - mean, np.ones(count), block=_BLOCK)
    while True:
        cholesky, weights = map(np.asarray, _condition(kernel, *data, noise=noise))
        if np.isfinite(weights).all() or noise > 1:
            break
        noise = np.asarray(10 * noise)  # more points than were tuned on need more jitter
    arrays = {"stretch": stretch, "lengths": lengths, "noise": noise, "centres": centres}
    arrays |= {"weights": np.vstack([mean, weights[:count]]), "cholesky": cholesky[:count, :count]}
    return Process(**jax.device_put(arrays), kernel=kernel)


def explore(
    box: Box,
    samples: Samples,
    tolerance: float | None,
    seed: int,
    *,
    kernel: Kernel = "rbf",
    stretch_axes: bool = True,
) -> Iterator[Process]:
    """Ever better processes, each with curves added where the last was least certain."""
    first = min(samples.budget, 10 * len(box.names))
    samples(edge_design(first, box.log_stretch * stretch_axes / 2, seed))
    while True:
        process = fit(
            box, samples.points, samples.curves, seed, kernel=kernel, stretch_axes=stretch_axes
        )
        yield process
        if not samples.left:
            return
        count = min(samples.left, len(samples) // 2)
        samples(_least_certain(process, count, seed + len(samples)))


def _least_certain(process: Process, count: int, seed: int) -> np.ndarray:
    """Pick points one by one, each of the largest variance given those before it."""
    stretch = np.asarray(process.stretch)
    candidates = np.vstack([corners(len(stretch)), edge_design(2000 + count, stretch, seed)])
    scaled = np.vstack([process.centres, bend(candidates, stretch) / np.asarray(process.lengths)])
    covariance = np.asarray(_covariance(process.kernel, *padded(scaled, block=4 * _BLOCK)))
    known = len(process.centres)
    factor, variance = np.zeros((known + count, len(scaled))), np.ones(len(scaled))
    picks: list[int] = []
    for step in range(known + count):  # a pivoted Cholesky factorisation
        pick = step if step < known else int(variance.argmax())
        column = covariance[pick, : len(scaled)] - factor[:step, pick] @ factor[:step]
        factor[step] = column / np.sqrt(max(column[pick], 0) + float(process.noise))
        variance -= factor[step] ** 2
        variance[(scaled == scaled[pick]).all(axis=1)] = -np.inf
        picks.append(pick)
    return candidates[np.array(picks[known:]) - known]


def _tune(
    kernel: str, points: np.ndarray, curves: np.ndarray, log_stretch: np.ndarray
) -> np.ndarray:
    """The settings of least leave-one-out error: a scan of each, then a simplex search."""
    values = np.zeros((len(points), 32))
    modes = principal_modes(curves)[:, : values.shape[1]]
    values[:, : modes.shape[1]] = curves @ modes / (np.linalg.norm(curves) or 1.0)
    points, values, real = padded(points, values, np.ones(len(points)), block=_BLOCK)

    def loss(settings: np.ndarray) -> float:
        lengths, stretch, noise = _unpack(settings, log_stretch)
        error = float(_leave_one_out(kernel, bend(points, stretch) / lengths, values, real, noise))
        return error if np.isfinite(error) else 1e3

    axes = len(log_stretch)
    scans = [np.linspace(-2.5, 3.5, 13)] * axes + [np.linspace(-0.25, 1.25, 7)] * axes
    scans.append(np.linspace(np.log10(_JITTER), 0, 10))
    best = np.array([0.0] * axes + [0.5] * axes + [-10.0])
    for index in [*reversed(range(len(best)))] * 2:
        trials = np.tile(best, (len(scans[index]) + 1, 1))
        trials[1:, index] = scans[index]
        best = min(trials, key=loss)
    steps = np.diag([(scan[1] - scan[0]) / 2 for scan in scans])
    options = {"initial_simplex": [best, *(best + steps)], "maxfev": 40 * len(best), "xatol": 0.02}
    bounds = [(scan[0], scan[-1]) for scan in scans]
    return minimize(loss, best, method="Nelder-Mead", bounds=bounds, options=options).x


def _unpack(settings: np.ndarray, log_stretch: np.ndarray) -> tuple[np.ndarray, ...]:
    log_lengths, shares = settings[:-1].reshape(2, -1)
    return np.exp(log_lengths), shares * log_stretch, np.asarray(10 ** settings[-1])


@partial(jax.jit, static_argnames="kernel")
def _covariance(kernel: str, points: Array) -> Array:
    return KERNELS[kernel]()(points, points)


def _solver(kernel: str, centres: Array, real: Array, noise: Array) -> DirectSolver:
    """tinygp's factorisation. Padding has so much noise that it tells nothing."""
    return DirectSolver(KERNELS[kernel](), centres, Diagonal(jnp.where(real, noise, 1e40)))


@partial(jax.jit, static_argnames="kernel")
def _condition(
    kernel: str, centres: Array, values: Array, real: Array, noise: Array
) -> tuple[Array, Array]:
    solver = _solver(kernel, centres, real, noise)
    weights = solver.solve_triangular(solver.solve_triangular(values), transpose=True)
    return solver.scale_tril, weights


@partial(jax.jit, static_argnames="kernel")
def _leave_one_out(kernel: str, centres: Array, values: Array, real: Array, noise: Array) -> Array:
    """The logarithm of the errors of predicting each point from the others, plus roughness."""
    inverse = _solver(kernel, centres, real, noise).solve_triangular(jnp.eye(len(centres)))
    weights = inverse.T @ (inverse @ values)
    errors = jnp.linalg.norm(weights, axis=1) / (inverse**2).sum(axis=0)
    return jnp.log(real @ errors / real.sum() + _ROUGHNESS * jnp.linalg.norm(weights) + 1e-30)
