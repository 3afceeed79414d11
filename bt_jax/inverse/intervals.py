"""How well the data fix each parameter: covariance and profile-likelihood intervals."""

import numpy as np
import scipy

from bt_jax.inverse.estimate import Estimate
from bt_jax.inverse.search import Search
from bt_jax.inverse.trial import Trial

_SHORT = 0.02  # of the way to a range's end: over such a stretch a profile is its parabola


def estimates(search: Search, best: Trial, reach: np.ndarray) -> dict[str, Estimate]:
    """Each free parameter's estimate in the noise, where a linear model's interval would span
    its `reach` of standard errors to each side."""
    problem = search.problem
    values = problem.values_at(best.point)
    spread = np.sqrt(search.yardstick.variance(best) * np.diag(best.unit_covariance))
    errors = spread * problem.slopes_at(best.point)
    room = np.minimum(values - problem.low, problem.high - values)
    if (reach * errors < _SHORT * room).all():  # this costs no call of the model
        ends = best.point + np.outer([-1, 1], reach * spread)
    else:
        ends = np.empty((2, values.size))
        for i in range(values.size):
            ends[:, i] = [_profile_end(search, best, reach[i], i, edge) for edge in (0.0, 1.0)]
            search.progress("Finding intervals", i + 1, values.size)
    bounded = (ends > 0) & (ends < 1)
    if not bounded.all():
        # A parameter that trades freely against another is stopped only by that one's range.
        bounded &= ~(bounded.all(axis=0) & (reach * spread > 1))
    low, high = problem.values_at(ends).tolist()
    lower, upper = bounded.tolist()
    return {
        name: Estimate.in_noise(values[i], errors[i], (low[i], high[i]), (lower[i], upper[i]))
        for i, name in enumerate(problem.names)
    }


def _profile_end(search: Search, best: Trial, reach: float, index: int, edge: float) -> float:
    """How far toward `edge` one coordinate can go, the others refitted, before the fit is worse
    than chance allows. Where the model fails first, nothing is known and it is `edge`."""
    covariance = best.unit_covariance
    allowed = reach * np.sqrt(search.yardstick.variance(best))
    origin = best.point[index]
    if abs(edge - origin) < 1e-5:
        return edge
    if allowed == 0:
        return origin
    ridge = covariance[index] / covariance[index, index]
    inside = best

    def excess(x: float) -> float:
        """The root of the rise in cost over what is allowed, less 1: nearly linear in x."""
        nonlocal inside
        if x == inside.point[index]:
            trial = inside
        else:
            guess = inside.point + ridge * (x - inside.point[index])
            if not ((guess >= 0) & (guess <= 1)).all():
                guess = inside.point.copy()
            guess[index] = x
            trial, _ = search.descend(guess, hold=index)
        ratio = np.sqrt(max(trial.cost - best.cost, 0)) / allowed
        inside = trial if ratio < 1 else inside
        return 0.0 if abs(ratio - 1) < 0.01 else ratio - 1

    # Short strides follow a curved valley, where one leap to the edge could land outside it.
    stride = min(allowed * np.sqrt(covariance[index, index]), 0.1)
    known = {origin: -1.0}
    near = origin
    for _ in range(40):
        far = edge if stride >= abs(edge - near) else near + np.copysign(stride, edge - near)
        known[far] = excess(far)
        if known[far] == np.inf:
            stride /= 4
        elif known[far] >= 0:
            close = 1e-3 * abs(far - origin) + 1e-15
            return scipy.optimize.brentq(
                lambda x: known[x] if x in known else excess(x), near, far, xtol=close
            )
        elif far == edge:
            break
        else:
            near, shortfall = far, 1 / max(known[far] + 1, 0.3) - 1
            stride = min(shortfall * abs(far - origin), 0.25)
    return edge
