"""SciPy's side, timed on one thread. Each function is meant for a fresh process."""

from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits

from bt_jax.medium import Medium, Phase
from experiments.benchmark import scipy_peer
from experiments.benchmark.measure import Run, curve_error, timed
from experiments.benchmark.media import RESIDENCE, TIMES, parameters


@threadpool_limits.wrap(1)
def stokes(medium: Medium, exact: float) -> Run:
    """At the loosest power of ten that gives the permeability to 1e-4."""
    for tolerance in 10.0 ** -np.arange(6, 12):
        seconds, found = timed(lambda t=tolerance: scipy_peer.permeability(medium.flowing, t))
        if (error := abs(found / exact - 1)) <= 1e-4:
            break
    return Run(seconds, error, note=f"rtol {tolerance:g}")


@threadpool_limits.wrap(1)
def curve(medium: Medium, velocities: tuple[np.ndarray, ...], exact: np.ndarray) -> Run:
    """One step an output. Assembly and one multigrid set-up are timed; the flow is given."""
    masks = medium.reachable("fixed"), medium.phases == Phase.WASHCOAT
    steps = scipy_peer.euler_steps(*masks, velocities, parameters("linear"), TIMES[0] / RESIDENCE)
    seconds, found = timed(lambda: list(islice(steps, len(TIMES))))
    return Run(seconds, curve_error(found, exact), note="200 Euler steps")
