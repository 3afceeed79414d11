"""What `train` reaches by itself, and how accurate the curves are that it is measured on."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bt_jax.core.parameters import Parameters
from bt_jax.surrogates import Source, Surrogate, train
from bt_jax.surrogates.box import corners
from bt_jax.surrogates.regressor import errors
from experiments.paper.study import BETWEEN, TIMES, Regime


def run(regime: Regime, method: str, exact: np.ndarray) -> dict[str, Any]:
    """The errors of each seed on the test curves, and on the first few's `exact` counterparts.

    e_max includes the corners.
    """
    size, box = regime.size, regime.box
    budget = {"gp": size.process_curves, "mlp": size.network_curves, "cross": size.cross_curves}
    test = box.from_unit(regime.test.points)
    checked = box.from_unit(regime.test.points[: len(exact)])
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
            "full": errors(curves[: len(exact)], exact)[0],
        }
        if method == "gp":
            row["coverage"] = _coverage(found, test, regime.test.curves)
            # As `train` notes when it builds the reduced model itself.
            reduced = Source(
                error=float(found.source.error), reduced=regime.model is not regime.full
            )
            row["full_coverage"] = _coverage(replace(found, source=reduced), checked, exact)
        seeds.append(row)
    return {key: [row[key] for row in seeds] for key in seeds[0]}


def _coverage(process: Surrogate, points: Parameters, true: np.ndarray) -> float:
    bars = 1.96 * jax.vmap(process.standard_deviation, (0, None))(points, TIMES)
    return float(np.mean(np.abs(process.curves(points, TIMES) - true) < np.asarray(bars)))


def floor(regime: Regime, number: int) -> dict[str, Any]:
    """One test curve, beside the full grid's at a tenth of the tolerance."""
    point = regime.box.from_unit(regime.test.points[number])
    tighter = regime.full.with_tolerance(float(regime.full.tolerance) / 10)
    found = {"found": regime.test.curves[number], "true": tighter(point, TIMES)}
    return found | {"tolerance": regime.full.tolerance}
