"""Every error that the package states, against far tighter solves, on wide random cases."""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import bt_jax
from bt_jax.core.solution import distance
from bt_jax.runtime import machine
from bt_jax.runtime.compiling import tune_process

SPANS = {
    "Pe": (0.01, 300),
    "Da": (0.1, 1e5),
    "washcoat_diffusivity": (1e-4, 1),
    "washcoat_capacity": (0.1, 100),
}
RATES = {
    "linear": ("linear", {}),
    "inhibited": ("inhibited", {"inhibition": (0.3, 100)}),
    "near ignition": ("inhibited", {"inhibition": (2, 5.8)}),  # the last that get reduced models
    "through ignition": ("inhibited", {"inhibition": (3, 100)}),
    "power": (lambda c, p: c ** p["order"], {"order": (0.7, 2.5)}),
}
TURNS = [  # a rate, and what else is special
    ("linear", ""),
    ("near ignition", ""),
    ("linear", "washout"),
    ("power", ""),
    ("through ignition", ""),
    ("near ignition", "washout"),
    ("linear", ""),
    ("inhibited", ""),
    ("linear", "surface"),
    ("near ignition", ""),
    ("through ignition", ""),
    ("inhibited", "surface"),
]
SEEDS = sorted({*range(400, 420), 424, 425, 430} - {410, 418})  # those two served for tuning
TIGHTER = 100
TIMES = 40
GRADIENT_TOLERANCE = 0.01
NOISE = 0.01  # of the curve's peak

Finding = tuple[str, float, float, float]
"""What was checked; its true error, its tolerance and its stated error, NaN where there is none."""


@dataclass
class Case:
    """A sample in which L/u is one second."""

    rate: str
    model: bt_jax.PoreModel
    ranges: dict[str, tuple[float, float]]
    times: np.ndarray
    random: np.random.Generator

    @classmethod
    def drawn(cls, seed: int) -> "Case":
        random, (rate, special) = np.random.default_rng(seed), TURNS[seed % len(TURNS)]
        reaction, own = RATES[rate]
        spans = {name: np.log(ends) for name, ends in (SPANS | own).items()}
        values = {name: float(np.exp(random.uniform(*ends))) for name, ends in spans.items()}
        ranges = {}
        for name in "Da", str(random.choice([name for name in spans if name != "Da"])):
            low, high = spans[name]
            width = min(
                np.exp(random.uniform(np.log(0.4), np.log(9.2))), high - low
            )  # to 4 decades
            start = random.uniform(low, high - width)
            ranges[name] = float(np.exp(start)), float(np.exp(start + width))
        if rate.endswith("ignition"):  # from little reaction to a sharp front
            top = 10 ** random.uniform(3.5, 5)
            ranges = {"Da": (top / 10 ** random.uniform(2, 4), top), **own}
            values["washcoat_diffusivity"] = 10 ** random.uniform(-3, -1)
        if special == "surface":
            values["surface_rate_constant"] = 10 ** random.uniform(-3, 1)
        end = 10 ** random.uniform(-0.3, 1.5)
        duration = end * 10 ** random.uniform(-2, -0.3)
        # All feeds have two knots, so that they share one compiled program.
        feeds = (
            bt_jax.Feed.pulse(2 * end),
            bt_jax.Feed.pulse(duration),
            bt_jax.Feed.table([0, duration], [0, 1]),
        )
        inlet, outlet = (("flux", "flux"), ("fixed", "area"))[random.random() < 0.3]
        packing = {"diameter": random.uniform(2.5, 4.5), "porosity": random.uniform(0.62, 0.72)}
        medium = bt_jax.sphere_packing((14, 8, 8), voxel_size=1 / 14, seed=seed, **packing)
        model = bt_jax.PoreModel(
            bt_jax.solve_flow(medium),
            values | {"velocity": 1.0},
            reaction=reaction,
            inlet=inlet,
            outlet=outlet,
            feed=bt_jax.Feed.washout() if special == "washout" else feeds[random.integers(3)],
            walls="smooth" if random.random() < (0.5 if "ignition" in rate else 0.8) else "voxels",
        )
        spacing = np.linspace if random.random() < 0.5 else np.geomspace
        return cls(rate, model, ranges, spacing(end / 100, end, TIMES), random)

    @property
    def exact(self) -> bt_jax.PoreModel:
        return self.model.with_tolerance(float(self.model.tolerance) / TIGHTER)

    def point(self) -> dict[str, float]:
        return {n: float(np.exp(self.random.uniform(*np.log(e)))) for n, e in self.ranges.items()}


def curves(case: Case, samples: int, surrogate: bool) -> Iterator[Finding]:
    """A sweep's curves; the solver's at a fifth of its points; and a surrogate's at all."""
    model, tolerance = case.model, float(case.model.tolerance)
    swept = bt_jax.sweep(model, case.ranges, case.times, samples, seed=1)
    assert not swept.status.any()
    exact = case.exact.curves(swept.points, case.times)
    source = "in full" if swept.reduced_error is None else "reduced"
    for error, stated in zip(distance(exact, swept.curves), swept.errors, strict=True):
        yield f"Sweep, {case.rate}, {source}", error, tolerance, stated
    for k in range(0, samples * (source == "reduced"), 5):
        found = model.solve({name: x[k] for name, x in swept.points.items()}, case.times)
        yield f"Solver, {case.rate}", distance(exact[k], found.curve), tolerance, found.error
    if surrogate:
        trained = bt_jax.train(model, case.ranges, case.times, "gp", 40, solver_tolerance=tolerance)
        missed = trained.curves(swept.points, case.times) - exact
        yield (
            "Surrogate's e_l2",
            np.linalg.norm(missed) / np.linalg.norm(exact),
            np.nan,
            trained.e_l2,
        )


def steady_states(case: Case, count: int) -> Iterator[Finding]:
    """The steady solver, against where time steps end."""
    model, exact = case.model.at_steady_state(), case.exact
    # A pulse that never ends has the shape of the other feeds, and so needs no new program.
    exact = exact.with_feed(bt_jax.Feed.pulse(1e9 * case.times[-1]))
    for point in (case.point() for _ in range(count)):
        found, end = model.solve(point, [0.0]), exact.with_tolerance(1e-7)(point, case.times * 1e7)
        yield "Steady state", distance(end[-1:], found.curve), model.tolerance, found.error


@jax.jit
def _jacobian(model: bt_jax.Model, values: dict[str, Any], times: np.ndarray) -> dict[str, Any]:
    def curve(shift: jax.Array) -> jax.Array:
        return model(values | {"Da": values["Da"] * jnp.exp(shift)}, times)

    return jax.jvp(curve, (0.0,), (1.0,))[1]


def gradients(case: Case, count: int) -> Iterator[Finding]:
    """The curve's derivative in ln Da, relative to its RMS or to a hundredth of the curve's."""
    for _ in range(count):
        values = {name: np.float64(x) for name, x in (case.model.parameters | case.point()).items()}
        slopes = []
        for model in case.model, case.exact.with_tolerance(1e-7):
            tries = (
                _jacobian(m.anonymous(), values, case.times) for m in model.alternatives(values)
            )
            slopes.append(next(slope for slope in tries if np.isfinite(slope).all()))
        floor = 0.01 * max(np.linalg.norm(case.model(values, case.times)), 1e-4 * TIMES**0.5)
        error = np.linalg.norm(slopes[0] - slopes[1]) / max(np.linalg.norm(slopes[1]), floor)
        yield f"Gradient, {case.rate}", error, GRADIENT_TOLERANCE, np.nan


def intervals(case: Case, count: int) -> Iterator[Finding]:
    """A 95 % interval's miss: 1 if the truth lies outside it."""
    for _ in range(count):
        truth = case.point()["Da"]
        clean = np.asarray(case.exact({"Da": truth}, case.times))
        noisy = clean + case.random.normal(0, NOISE * max(clean.max(), 0.01), TIMES)
        ranges = {"Da": (case.ranges["Da"][0] / 2, case.ranges["Da"][1] * 2)}
        found = bt_jax.fit(case.model, case.times, noisy, ranges, grid_error=False)
        low, high = found.parameters["Da"].interval
        yield "Interval misses", float(not low <= truth <= high), np.nan, np.nan


def examined(seed: int) -> list[Finding]:
    """All findings of one case, in a worker."""
    tune_process()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", bt_jax.ToleranceWarning)
    case = Case.drawn(seed)
    findings = list(curves(case, 100, surrogate=seed % 5 == 0))
    if seed % 2 == 0:
        findings += steady_states(case, 10)
    if seed % 5 in (1, 2):  # these compile for longer than they run
        findings += [*gradients(case, 4), *intervals(case, 3)]
    return findings


def table(findings: list[Finding]) -> str:
    rows = defaultdict(list)
    for name, *figures in findings:
        rows[name].append(figures)
    lines = [
        "| What | Count | Largest error over tolerance | Over the stated error |",
        "|---" * 4 + "|",
    ]
    for name, figures in sorted(rows.items()):
        error, *bounds = np.array(figures, float).T
        worst = [f"{(error / bound).max():.2f}".replace("nan", "") for bound in bounds]
        count = f"{error.sum():.0f} of " * name.endswith("misses") + str(len(error))
        lines.append(f"| {name} | {count} | {' | '.join(worst)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.trust", description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    seeds, findings = parser.parse_args().seeds, []
    with ProcessPoolExecutor(machine.cores(), get_context("spawn")) as pool:
        for seed, own in zip(seeds, pool.map(examined, seeds), strict=True):
            print(f"Seed {seed}", *table(own).splitlines()[2:], sep="\n", flush=True)
            findings += own
    print(table(findings))


if __name__ == "__main__":
    main()
