"""What a fit's residuals say about the noise, and how far that widens its intervals.

The noise is a first-order autoregression along each curve, in the order of time. The error of the
least-squares fit in such noise (the sandwich covariance) is averaged over the correlations that the
residuals' restricted likelihood allows.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from bt_jax.inverse.problem import Problem

_CONFIDENCE = 0.95
_NODES = 128  # correlations that are tried: a neighbour's interval differs by a few per cent
# Noise is forgotten within a tenth of a curve, or 20 points if that is more. What lasts longer is a
# trend, which the fit absorbs and the residuals cannot measure.
_MEMORY, _LEAST_MEMORY = 0.1, 20
# Twice the gain in log-likelihood from which noise counts as correlated. White noise passes it one
# time in six: a stricter test misses weak correlation in short curves, and they then cover < 90 %.
_EVIDENCE = 1.0
_IMPLAUSIBLE = 1e-3  # the chance below which residuals refute a stated noise level
_PATTERN = 3.0  # standard errors of a lag-one correlation that white noise all but never reaches
_SHORT_PATTERN = 0.6  # the correlation that is enough in a curve too short for that


@dataclass(frozen=True)
class Noise:
    """The noise as the residuals show it.

    Attributes:
        lag_one: The likeliest correlation of neighbouring points; 0 if they pass as independent.
        understated: Whether the residuals are too large for the noise that was stated.
        widening: What multiplies intervals that assume independent noise of the stated level.
        reach: The half-width of a linear model's interval in standard errors, after that widening.
    """

    lag_one: float
    understated: bool
    widening: float
    reach: float


def neighbours(problem: Problem, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each pair of points that follow each other in time, within one curve."""
    return _pairs(_series(problem, residuals))


def _pairs(series: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate([s[:-1] for s in series]), np.concatenate([s[1:] for s in series])


def _series(problem: Problem, residuals: np.ndarray) -> list[np.ndarray]:
    """The rows of each run of readings, in the order of time.

    Equal times may be a coarse clock's or those of repeated runs. The residuals tell which.
    """
    times = np.concatenate([m.times for m in problem.measurements])
    curve = np.concatenate([np.full(m.times.size, i) for i, m in enumerate(problem.measurements)])
    order = np.lexsort((times, curve))
    fresh = np.r_[True, (np.diff(times[order]) != 0) | (np.diff(curve[order]) != 0)]
    repeat = np.empty_like(order)
    repeat[order] = np.arange(order.size) - np.flatnonzero(fresh)[np.cumsum(fresh) - 1]

    def split(run: np.ndarray) -> list[np.ndarray]:
        rows = np.lexsort((times, run))
        return np.split(rows, np.flatnonzero(np.diff(run[rows])) + 1)

    readings = split(curve), split(curve + repeat * len(problem.measurements))
    return max(readings, key=lambda series: np.dot(*(residuals[i] for i in _pairs(series))))


def patterned(residuals: np.ndarray, lagged: float) -> bool:
    """Whether residuals, with this sum of products of `neighbours`, are beyond doubt not white."""
    least = min(_PATTERN / np.sqrt(residuals.size), _SHORT_PATTERN)
    return bool(lagged > least * (residuals @ residuals))


def assess(problem: Problem, residuals: np.ndarray, pseudo_inverse: np.ndarray) -> Noise:
    """The noise at a best fit, from its residuals and the pseudo-inverse of their Jacobian."""
    freedom, cost = problem.spare_points, residuals @ residuals
    quantile = _quantile(np.inf if problem.noise_known else freedom)
    white = Noise(0.0, False, 1.0, quantile)
    if cost == 0:
        return white
    series = _series(problem, residuals)
    memory = max(_MEMORY * max(map(len, series)), _LEAST_MEMORY)
    rho = np.sin(np.linspace(0, np.arcsin(1 - 1 / memory), _NODES))  # as Jeffreys's prior spreads
    rows = pseudo_inverse / np.linalg.norm(pseudo_inverse, axis=1, keepdims=True)
    variances, log_likelihood = _likelihood(rho, np.linalg.qr(rows.T)[0], residuals, series)
    correlated = 2 * (log_likelihood.max() - log_likelihood[0]) > _EVIDENCE
    lag_one = float(rho[log_likelihood.argmax()]) if correlated else 0.0
    # Correlated squares vary as fewer independent ones do.
    independent = freedom * (1 - lag_one**2) / (1 + lag_one**2)
    chance = scipy.special.chdtrc(independent, independent * cost / freedom)
    understated = bool(problem.noise_known and chance < _IMPLAUSIBLE)
    if not correlated and not understated:
        return white
    weights = scipy.special.softmax(log_likelihood) if correlated else rho == 0
    # One factor for all parameters, so that it holds for the profiles and the posterior alike.
    scales = (np.sqrt(variances * _inflation(rho, row, series)) for row in rows)
    width = max(_half_width(weights, scale, freedom) for scale in scales)
    assumed = quantile * (1.0 if problem.noise_known else np.sqrt(cost / freedom))
    widening = max(float(width / assumed), 1.0)
    return Noise(lag_one, understated, widening, quantile * widening)


def _likelihood(
    correlations: np.ndarray, basis: np.ndarray, residuals: np.ndarray, series: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The noise's variance and the restricted log-likelihood at each correlation, after a fit that
    can move the residuals along `basis`."""
    columns = np.c_[basis, residuals]
    before, after = (columns[rows] for rows in _pairs(series))
    rho = correlations[:, None, None]
    # The products of the whitened columns, (after − ρ before) / √(1 − ρ²), are rational in ρ.
    lagged, paired = before.T @ after + after.T @ before, before.T @ before + after.T @ after
    products = columns.T @ columns + rho * (rho * paired - lagged) / (1 - rho**2)
    normal, pull, total = products[:, :-1, :-1], products[:, :-1, -1:], products[:, -1, -1]
    explained = np.sum(pull * np.linalg.solve(normal, pull), axis=(1, 2))
    freedom = residuals.size - basis.shape[1]
    variances = np.maximum(total - explained, np.finfo(float).eps * total) / freedom
    volume = np.linalg.slogdet(normal)[1] + len(before) * np.log1p(-(correlations**2))
    return variances, -(volume + freedom * np.log(variances)) / 2


def _inflation(correlations: np.ndarray, row: np.ndarray, series: list[np.ndarray]) -> np.ndarray:
    """The variance of `row` · noise at each correlation, for a unit row and unit noise."""
    by_lag = np.zeros(max(map(len, series)))
    for rows in series:
        power = abs(np.fft.rfft(row[rows], 2 * rows.size)) ** 2
        by_lag[: rows.size] += np.fft.irfft(power)[: rows.size]
    return 2 * np.polynomial.polynomial.polyval(correlations, by_lag) - 1


def _half_width(weights: np.ndarray, scales: np.ndarray, freedom: int) -> float:
    """Of the 95 % interval of a mixture of centred Student's distributions."""

    def excess(width: float) -> float:
        return weights @ (2 * scipy.special.stdtr(freedom, width / scales) - 1) - _CONFIDENCE

    enough = 2 * _quantile(freedom) * scales.max()
    return scipy.optimize.brentq(excess, 0, enough, xtol=1e-9 * scales.min())


def _quantile(freedom: float) -> float:
    return float(scipy.special.stdtrit(freedom, (1 + _CONFIDENCE) / 2))
