"""Keep the candidate that does best on held-out curves, and make a surrogate of it."""

from collections.abc import Mapping
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from bt_jax.core.errors import SolveError
from bt_jax.core.parameters import Parameters
from bt_jax.surrogates.box import Box
from bt_jax.surrogates.posterior import Posterior
from bt_jax.surrogates.regressor import Regressor, errors, principal_modes
from bt_jax.surrogates.surrogate import HeldOut, Source, Surrogate, describe, predict
from bt_jax.surrogates.timeline import Spline

_MARGIN = 1.03  # on error bars: they are scaled on few curves, whose errors have heavy tails


class Curves(NamedTuple):
    """Curves, one a row, with their points in the unit box."""

    points: np.ndarray
    curves: np.ndarray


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
        cells = np.ix_(_typical(held_out.points), self.scored)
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
        found = predict(regressor, modes, held_out.points, self.nodes)
        typical, between, spread = _typical(held_out.points), None, None
        if halfway is not None:
            middles = (self.nodes[1:] + self.nodes[:-1]) / 2
            between = np.array(
                errors(
                    predict(regressor, modes, held_out.points, middles)[typical], halfway[typical]
                )[0]
            )
        if isinstance(regressor, Posterior):
            spread = _spread(regressor, held_out.points, found - held_out.curves)
            spread = np.interp(modes.knots, self.nodes, spread)
        found, true = found[:, self.scored], held_out.curves[:, self.scored]
        fixed, case = describe(parameters, identity, box)
        defaults = dict(fixed) | {
            name: parameters[name]
            for name, (low, high) in box.ranges.items()
            if low <= parameters.get(name, np.nan) <= high
        }
        e_l2 = errors(found[typical], true[typical])[0]
        scores = box.from_unit(held_out.points), true, found, np.array(e_l2), between
        arrays = {
            "regressor": regressor,
            "spread": spread,
            "parameters": {name: np.array(x, dtype=float) for name, x in defaults.items()},
            "times": self.times,
            "training_points": box.from_unit(training.points),
            "error": np.array(max(e_l2, float(source.error))),
        }
        return Surrogate(
            **jax.device_put(arrays),
            modes=modes,
            held_out=HeldOut(*jax.device_put(scores)),
            box=box,
            fixed=fixed,
            last_time=float(self.times[-1]),
            case=case,
            source=source,
        )


def _typical(points: np.ndarray) -> np.ndarray:
    """Which points count in e_l2. Corners count only in e_max: in many axes they would rule it."""
    corner = np.isin(points, (0, 1)).all(axis=1)
    return np.asarray(~corner | corner.all())


def _spread(process: Posterior, points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The prior deviation at each time for which the error bars cover the held-out residuals."""
    deviations = np.asarray(jax.jit(jax.vmap(process.deviation))(points))
    standardised = residuals / deviations[:, None]
    return _MARGIN * np.sqrt(np.mean(standardised**2, axis=0))
