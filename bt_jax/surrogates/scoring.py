"""A surrogate's errors and error bars, from curves that it was not trained on."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np

from bt_jax.core.errors import InputError
from bt_jax.surrogates.box import edge_design
from bt_jax.surrogates.outputs import floor
from bt_jax.surrogates.posterior import Posterior
from bt_jax.surrogates.regressor import pooled_errors
from bt_jax.surrogates.surrogate import HeldOut, Source, Surrogate

_MARGIN = 1.03  # on error bars: they are scaled on few curves, whose errors have heavy tails
_CANDIDATES = 256  # points among which the least slip and the least conversion are sought
_RANKS = np.array([0, 1, 2, 4, 8, 16])  # from each end: the least, and those around it


class Curves(NamedTuple):
    """Curves, one a row, with their points in the unit box."""

    points: np.ndarray
    curves: np.ndarray


def check_curves(curves: np.ndarray) -> None:
    """Refuse curves against which no error can be measured."""
    if (broken := np.argwhere(~np.isfinite(curves))).size:
        raise InputError(f"Curve {broken[0, 0]} holds NaN or infinity. Remove or mend it.")
    if not np.linalg.norm(curves):
        raise InputError("Every curve is zero throughout. Use later times or other ranges.")


def scored(
    surrogate: Surrogate,
    held_out: Curves,
    nodes: np.ndarray,
    source: Source,
    halfway: np.ndarray | None = None,
) -> Surrogate:
    """With its scores on curves at `nodes`. Simulated ones also come `halfway` between those."""
    points, rows = held_out.points, typical(held_out.points)
    least = floor(surrogate.output_scales)
    found, between, spread = surrogate.at(points, nodes), None, None
    if halfway is not None:
        middles = (nodes[1:] + nodes[:-1]) / 2
        between = pooled_errors(surrogate.at(points, middles)[rows], halfway[rows], least)
    named = surrogate.box.from_unit(points)
    if isinstance(surrogate.regressor, Posterior):
        unseen = _untrained(surrogate, named)
        spread = _spread(surrogate.regressor, points[unseen], (found - held_out.curves)[unseen])
        spread = np.apply_along_axis(partial(np.interp, surrogate.modes.knots, nodes), 0, spread)
    columns = np.searchsorted(nodes, surrogate.times)
    found, true = found[:, columns], held_out.curves[:, columns]
    e_l2 = pooled_errors(found[rows], true[rows], least)
    return replace(
        surrogate,
        held_out=HeldOut(*jax.device_put((named, true, found, e_l2, between))),
        spread=jax.device_put(spread),
        error=jax.device_put(np.array(max(e_l2.max(), float(source.error)))),
        source=source,
    )


def extreme_points(surrogate: Surrogate, seed: int) -> np.ndarray:
    """Where each last value is lowest and highest: there slip and conversion err the most."""
    stream = np.random.default_rng([seed, 2])  # not that of any training design
    candidates = edge_design(_CANDIDATES, surrogate.box.log_stretch, stream)
    last = surrogate.at(candidates, np.array([surrogate.last_time])).reshape(_CANDIDATES, -1)
    ranks = _RANKS[: math.ceil(len(_RANKS) / last.shape[1])]  # the outputs share the solves
    chosen = last.argsort(axis=0)[np.r_[ranks, -1 - ranks]]
    return candidates[list(dict.fromkeys(chosen.flat))]


def with_extremes(surrogate: Surrogate, extremes: Curves, nodes: np.ndarray) -> Surrogate:
    """With these curves at `nodes` among its held-out ones. Like corners, they leave e_l2 alone."""
    old = surrogate.held_out
    new = (
        surrogate.box.from_unit(extremes.points),
        extremes.curves[:, np.searchsorted(nodes, surrogate.times)],
        surrogate.at(extremes.points, surrogate.times),
    )
    joined = jax.tree.map(lambda *x: np.concatenate(x), (old.points, old.true, old.found), new)
    points, true, found = jax.device_put(joined)
    return replace(surrogate, held_out=replace(old, points=points, true=true, found=found))


def typical(points: np.ndarray) -> np.ndarray:
    """Which points count in e_l2. Corners count only in e_max: in many axes they would rule it."""
    corner = np.isin(points, (0, 1)).all(axis=1)
    return np.asarray(~corner | corner.all())


def _untrained(surrogate: Surrogate, points: dict[str, np.ndarray]) -> np.ndarray:
    """Which points can scale error bars: at a training point there is none to scale."""
    same = [x[:, None] == np.asarray(surrogate.training_points[n]) for n, x in points.items()]
    trained = np.all(same, axis=0).any(axis=1)
    return np.asarray(~trained | trained.all())


def _spread(process: Posterior, points: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The prior deviation at each time for which the error bars cover the held-out residuals."""
    deviations = np.asarray(jax.jit(jax.vmap(process.deviation))(points))
    standardised = (residuals.T / deviations).T
    return _MARGIN * np.sqrt(np.mean(standardised**2, axis=0))
