"""How well and how fast parameters are identified: python -m experiments.identification STUDY.

All but `noise` use the reference wall in the folder that BT_JAX_DATA names. Surrogates are trained
once and kept in --out.
"""

import argparse
import time
from functools import cache
from pathlib import Path

import jax
import numpy as np
from scipy.optimize import minimize

import bt_jax
from bt_jax import Model, PoreModel, fit
from experiments.benchmark.media import MEDIA, TIMES
from experiments.identification.correlated import noise

FIRST = {"Da": (0.01, 1.1), "Pe": (0.01, 1.1)}
SECOND = {"Da": (800.0, 1200.0), "Pe": (0.05, 0.1)}
REGIMES = {"first": FIRST, "second": SECOND, "inhibited": SECOND}
TRUTH = {"Da": 0.8, "Pe": 0.3}


@cache
def wall(regime: str) -> Model:
    """The paper's study, set to the middle of a regime."""
    middle = {name: sum(ends) / 2 for name, ends in REGIMES[regime].items()}
    parameters = middle | {"velocity": 0.047, "washcoat_diffusivity": 0.01}
    reaction = "inhibited" if regime == "inhibited" else "linear"
    if reaction == "inhibited":
        parameters["inhibition"] = 4.0
    flow = bt_jax.solve_flow(MEDIA["wall"]())
    return PoreModel(
        flow, parameters, reaction=reaction, inlet="fixed", outlet="area", walls="voxels"
    )


def surrogate(regime: str, out: Path) -> Model:
    path = out / f"{regime}.npz"
    if not path.exists():
        budget = 100 if regime == "first" else 30
        bt_jax.save(bt_jax.train(wall(regime), REGIMES[regime], TIMES, "gp", budget), path)
    return bt_jax.load(path)


def recovery(options: argparse.Namespace) -> None:
    """Da and Pe from the solver's noise-free curves at 20 random points, by the surrogate alone."""
    for regime in options.regimes:
        quick, ranges, rng = (
            surrogate(regime, options.out),
            REGIMES[regime],
            np.random.default_rng(5),
        )
        errors = []
        for _ in range(20):
            truth = {name: rng.uniform(*ends) for name, ends in ranges.items()}
            found = fit(quick, TIMES, wall(regime)(truth, TIMES), ranges).values
            errors.append([abs(found[name] / truth[name] - 1) for name in ranges])
        da, pe = np.max(errors, axis=0)
        print(f"{regime}: largest relative error Da {da:.1e}, Pe {pe:.1e}", flush=True)


def coverage(options: argparse.Namespace) -> None:
    """How often the 95 % intervals hold the truth, with noise of 1 % of the curve's peak."""
    quick = surrogate("first", options.out)
    curve, rng = np.asarray(wall("first")(TRUTH, TIMES)), np.random.default_rng(0)
    hits = []
    for error in rng.normal(0, 0.01 * curve.max(), (3000, TIMES.size)):
        found = fit(quick, TIMES, curve + error, FIRST).parameters
        hits.append([e.interval[0] <= TRUTH[n] <= e.interval[1] for n, e in found.items()])
    shares = 100 * np.reshape(hits, (10, 300, -1)).mean(axis=1)
    for name, share in zip(FIRST, shares.T, strict=True):
        print(f"{name}: {share.mean():.1f} %; by 300 trials {share.round(1)}")

    curve = np.asarray(wall("first")({"Da": 0.02, "Pe": 0.02}, TIMES))
    noises = np.random.default_rng(0).normal(0, 0.05 * curve.max(), (100, TIMES.size))
    flagged = sum(
        not fit(quick, TIMES, curve + n, FIRST).parameters["Da"].identifiable for n in noises
    )
    print(
        f"Da = Pe = 0.02, 5 % noise: Da is not identifiable in {flagged} of 100 trials; the first:"
    )
    print(fit(wall("first"), TIMES, curve + noises[0], FIRST, surrogate=quick))


def speed(options: argparse.Namespace) -> None:
    """Warm fits from the middle of the ranges, with noise of 0.1 % of the peak.

    Nelder–Mead moves in the coordinates that `fit` uses, and is stopped the moment that it first
    comes within 0.01 standard errors of the optimum, which is the accuracy of `fit`.
    """
    model, quick = wall("first"), surrogate("first", options.out)
    curve = np.asarray(model(TRUTH, TIMES))
    measured = curve + np.random.default_rng(0).normal(0, 1e-3 * curve.max(), TIMES.size)
    start = {name: float(model.parameters[name]) for name in FIRST}
    for label, fitted in (("surrogate", quick), ("full model", model)):
        fit(fitted, TIMES, measured, FIRST, start, grid_error=False)
        began = options.clock()
        found = fit(fitted, TIMES, measured, FIRST, start, grid_error=False)
        ours = options.clock() - began
        print(f"fit, {label}: {ours:.3f} s, {found.evaluations} calls with Jacobians", flush=True)
    for label in "first", "warm":
        began = options.clock()
        model.grid_errors(found.values, TIMES)
        print(f"the grid's error, {label}: {options.clock() - began:.1f} s", flush=True)

    problem, costs = found.problem, []

    def cost(point: np.ndarray) -> float:
        values = dict(zip(FIRST, problem.values_at(point), strict=True))
        costs.append(np.sum((np.asarray(model(values, TIMES)) - measured) ** 2))
        if costs[-1] - found.sum_of_squares < (0.01 * found.noise) ** 2:
            raise StopIteration
        return costs[-1]

    began = options.clock()
    try:
        endless = {"xatol": 0, "fatol": 0}
        minimize(
            cost, problem.start(start), method="Nelder-Mead", bounds=[(0, 1)] * 2, options=endless
        )
        print("Nelder–Mead never came that close.")
    except StopIteration:
        theirs = options.clock() - began
        print(f"Nelder–Mead: {theirs:.2f} s, {len(costs)} calls; {theirs / ours:.1f} times as long")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (recovery, coverage, noise, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=list(REGIMES))
    parser.add_argument("--trials", type=int, default=300, help="of each row in `noise`")
    parser.add_argument("--seed", type=int, default=1, help="of `noise`")
    parser.add_argument("--out", type=Path, default=Path("results/identification"))
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="time the process, not the wall: for a machine that is shared",
    )
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    studies[arguments.study](arguments)
