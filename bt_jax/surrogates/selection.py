"""Keep the candidate that does best on held-out curves, and make a surrogate of it."""

from collections.abc import Mapping

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from bt_jax.core.errors import SolveError
from bt_jax.core.parameters import Parameters
from bt_jax.surrogates.box import Box
from bt_jax.surrogates.regressor import Regressor, errors, principal_modes
from bt_jax.surrogates.scoring import Curves, scored, typical
from bt_jax.surrogates.surrogate import HeldOut, Source, Surrogate, describe
from bt_jax.surrogates.timeline import Spline

_ROUNDING = 1e-9  # of the highest value: curves that dip no further below zero are not negative
_PEAK_OVER_RMS = 10  # nor are those that dip by this many times the RMS error that they may have


class Selection:
    """A contest between regressors that give curves at `nodes`, judged at `times` among those.

    `jumps` are the times at which the feed jumps.
    """

    def __init__(
        self, box: Box, times: np.ndarray, nodes: np.ndarray, jumps: ArrayLike = ()
    ) -> None:
        self.box, self.times, self.nodes, self.jumps = box, times, nodes, jumps
        self.scored = np.searchsorted(nodes, times)
        self.best: Regressor | None = None
        self.error = np.inf

    def consider(self, regressor: Regressor, held_out: Curves) -> float:
        """Enter a candidate, and return the least e_l2 so far."""
        cells = np.ix_(typical(held_out.points), self.scored)
        error, _ = errors(regressor.at(held_out.points)[cells], held_out.curves[cells])
        if error < self.error:
            self.best, self.error = regressor, error
        return self.error

    def finish(
        self,
        training: Curves,
        held_out: Curves,
        parameters: Parameters,
        identity: Mapping[str, str],
        source: Source,
        halfway: np.ndarray | None = None,
    ) -> Surrogate:
        """The winner's surrogate. Simulated held-out curves also come `halfway` between nodes."""
        if self.best is None:
            raise SolveError("No fit to these curves is finite. Try another method.")
        box, basis = self.box, principal_modes(training.curves)
        regressor = eqx.tree_at(
            lambda r: r.weights, self.best, np.asarray(self.best.weights) @ basis
        )
        start = basis[0] * (identity.get("feed") == "washout")
        modes = Spline.through(self.nodes, basis, 3 if halfway is None else 7, start, self.jumps)
        fixed, case = describe(parameters, identity, box)
        defaults = dict(fixed) | {
            name: parameters[name]
            for name, (low, high) in box.ranges.items()
            if low <= parameters.get(name, np.nan) <= high
        }
        arrays = {
            "regressor": regressor,
            "parameters": {name: np.array(x, dtype=float) for name, x in defaults.items()},
            "times": self.times,
            "training_points": box.from_unit(training.points),
        }
        unknown = jnp.full((), jnp.nan)
        unscored = Surrogate(
            **jax.device_put(arrays),
            modes=modes,
            spread=None,
            held_out=HeldOut({}, unknown, unknown, unknown, None),
            error=unknown,
            box=box,
            fixed=fixed,
            last_time=float(self.times[-1]),
            case=case,
            source=source,
            nonnegative=_nonnegative(np.vstack([training.curves, held_out.curves]), source),
        )
        return scored(unscored, held_out, self.nodes, source, halfway)


def _nonnegative(curves: np.ndarray, source: Source) -> bool:
    """Whether the curves stay at or above zero, as far as their accuracy tells."""
    error = max(float(source.tolerance), float(source.error))
    return bool(curves.min() >= -max(_PEAK_OVER_RMS * error, _ROUNDING) * curves.max())
