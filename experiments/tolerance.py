"""How the true error compares with `tolerance`, at random parameters, feeds and times."""

import argparse
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import bt_jax
from bt_jax.core.solution import distance

TOLERANCES = {"linear": (1e-3, 1e-6), "inhibited": (1e-3, 1e-4, 1e-6)}
TIMES = 60


def trials(count: int, seed: int) -> Iterator[tuple[dict[str, float], dict[str, Any], np.ndarray]]:
    """Parameters, settings and times, for a sample in which L/u is one second."""
    random = np.random.default_rng(seed)
    for index in range(count):
        peclet = 1000.0 if index % 7 == 0 else 10 ** random.uniform(-2, 3)
        parameters = {
            "velocity": 1.0,
            "Pe": peclet,
            "Da": (random.random() > 0.2) * 10 ** random.uniform(-1, 4),
            "washcoat_diffusivity": 10 ** random.uniform(-4, 0),
            "inhibition": random.choice([1.0, 4.0, 30.0]),
        }
        inlet, outlet = ("fixed", "area") if index % 2 else ("flux", "flux")
        end = 10 ** random.uniform(-0.7, 1) / (1 + 1 / peclet if inlet == "fixed" else 1)
        # A step is a pulse that outlasts the times, so that both share one compiled program.
        duration = end * (2 if random.random() < 0.6 else 10 ** random.uniform(-2.5, -0.3))
        spacings = (
            np.linspace(end / TIMES, end, TIMES),
            np.geomspace(end / 1000, end, TIMES),
            np.repeat([end / 3, end / 2, end], TIMES // 3),
        )
        settings = {"inlet": inlet, "outlet": outlet, "feed": bt_jax.Feed.pulse(duration)}
        yield parameters, settings, spacings[random.integers(3)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments.tolerance", description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    medium = bt_jax.sphere_packing((32, 8, 8), voxel_size=1 / 32, diameter=3, porosity=0.7, seed=1)
    flow = bt_jax.solve_flow(medium)

    print("| Rate | Tolerance | Median | Largest | At |\n|---|---|---|---|---|")
    for reaction, tolerances in TOLERANCES.items():
        found = []
        for parameters, settings, times in trials(options.trials, options.seed):
            model = bt_jax.PoreModel(flow, parameters, reaction=reaction, tolerance=0.1, **settings)
            exact = model.with_tolerance(tolerances[-1] / 100)({}, times)
            shares = [distance(exact, model.with_tolerance(t)({}, times)) / t for t in tolerances]
            found.append((shares, parameters["Pe"]))
        for tolerance, shares in zip(tolerances, np.array([f[0] for f in found]).T, strict=True):
            figures = f"{np.median(shares):.2f} | {shares.max():.2f}"
            print(
                f"| {reaction} | {tolerance:g} | {figures} | Pe {found[shares.argmax()][1]:.3g} |"
            )


if __name__ == "__main__":
    main()
