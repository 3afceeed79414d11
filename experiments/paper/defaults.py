"""What `train` reaches by itself, and how accurate the curves are that it is measured on."""

import itertools
from typing import Any

import jax
import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from bt_jax import train
from bt_jax.surrogates.box import bend, corners, unbend
from bt_jax.surrogates.regressor import errors
from experiments.paper.study import TIMES, Regime

BETWEEN = np.concatenate([np.geomspace(1e-8, 1e-5, 31)[:-1], TIMES[1:171] - 5e-6])
FOUR = {
    "Da": (5.0, 50.0),
    "Pe": (0.3, 3.0),
    "washcoat_diffusivity": (0.01, 0.1),
    "washcoat_capacity": (0.3, 3.0),
}


def run(regime: Regime, method: str) -> dict[str, Any]:
    """The errors of each seed on the test curves. e_max includes the corners."""
    size, box = regime.size, regime.box
    budget = {"gp": size.process_curves, "mlp": size.network_curves, "cross": size.cross_curves}
    test = box.from_unit(regime.test.points)
    with_corners = np.vstack([regime.test.points, corners(2)])
    true = np.vstack([regime.test.curves, regime.simulate(corners(2))])
    between = regime.model.curves(test, BETWEEN)
    seeds = []
    for seed in range(size.seeds):
        found = train(regime.model, box.ranges, TIMES, method, budget[method], seed=seed)
        curves = found.curves(test, TIMES)
        row = {
            "curves": found.training_curves,
            "e_l2": errors(curves, regime.test.curves)[0],
            "e_max": errors(found.curves(box.from_unit(with_corners), TIMES), true)[1],
            "between": errors(found.curves(test, BETWEEN), between)[0],
        }
        if method == "gp":
            bars = 1.96 * jax.vmap(found.standard_deviation, (0, None))(test, TIMES)
            row["coverage"] = np.mean(np.abs(curves - regime.test.curves) < bars)
        seeds.append(row)
    return {key: [row[key] for row in seeds] for key in seeds[0]}


def floor(regime: Regime, number: int) -> dict[str, Any]:
    """One test curve, beside the full grid's at a tenth of the tolerance."""
    point = regime.box.from_unit(regime.test.points[number])
    tighter = regime.full.with_tolerance(regime.tolerance / 10)
    return {"found": regime.test.curves[number], "true": tighter(point, TIMES)}


def four_parameters(regime: Regime, tolerance: float) -> dict[str, Any]:
    """The curves that the cross approximation needs, and those that a Chebyshev grid does."""
    found = train(regime.model, regime.box.ranges, TIMES, "cross", tolerance=tolerance)
    error, _ = errors(
        found.curves(regime.box.from_unit(regime.test.points), TIMES), regime.test.curves
    )
    grid, grid_error = _least_grid(regime, np.asarray(found.regressor.stretch), tolerance)
    return {
        "curves": found.training_curves,
        "held_out": len(found.held_out.true),
        "e_l2": error,
        "grid": grid,
        "grid_e_l2": grid_error,
    }


def _least_grid(regime: Regime, stretch: np.ndarray, tolerance: float) -> tuple[list[int], float]:
    """The Chebyshev grid, in the same axes, that meets the tolerance on the test curves.

    It grows along whichever axis gains most, and the grids tried on the way are not counted. Their
    curves come from a cross approximation that is thirty times as accurate.
    """
    source = train(regime.model, regime.box.ranges, TIMES, "cross", 4000, tolerance / 30)
    test = bend(regime.test.points, stretch)

    def error(counts: np.ndarray) -> float:
        nodes = [chebpts1(count) for count in counts]
        points = unbend(np.array(list(itertools.product(*nodes))), stretch)
        weights = np.ones((len(test), 1))
        for x, along in zip(test.T, nodes, strict=True):
            lagrange = chebvander(x, len(along) - 1) @ np.linalg.inv(
                chebvander(along, len(along) - 1)
            )
            weights = (weights[:, :, None] * lagrange[:, None]).reshape(len(test), -1)
        found = weights @ source.curves(regime.box.from_unit(points), TIMES)
        return errors(found, regime.test.curves)[0]

    counts = np.full(len(stretch), 2)
    while (reached := error(counts)) > tolerance:
        counts = min(counts + np.eye(len(counts), dtype=int), key=error)
    return counts.tolist(), reached
