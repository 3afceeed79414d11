"""The stated errors of species in scans and columns, on wide random parameters."""

from collections.abc import Iterator

import numpy as np

import bt_jax
from bt_jax import Chemistry, Isotherm, Reaction, Species
from bt_jax.core.solution import distance
from experiments.trust import TIGHTER, TIMES, Finding

SPANS = {
    "D": (3e-3, 10),
    "feed": (1e-3, 10),
    "k1": (0.1, 1e5),
    "k2": (0.1, 1e3),
    "K": (0.1, 30),
    "q": (0.1, 30),
}
LINEAR = [("A <-> B", "k1 * A - K * B"), ("B -> C", "k2 * B")], [("B", "q * B", "k2")]
COUPLED = (
    [("A + 0.5 B -> C", "k1 * A * B / (1 + K * A)**2"), ("C ->", "k2 / 100 * C")],
    [("A", "q * K * A / (1 + K * A + C)", None), ("C", "q * C**0.6", None)],
)
COLUMN_TIGHTER = 30  # a column's fronts make more too slow


def findings(seed: int, count: int) -> Iterator[Finding]:
    """`count` sets of curves of each network, in a packing and in a column. L/u is one second."""
    random = np.random.default_rng(seed)
    medium = bt_jax.sphere_packing(
        (14, 8, 8), voxel_size=1 / 14, diameter=3.5, porosity=0.67, seed=seed
    )
    for name, (reactions, isotherms) in ("linear", LINEAR), ("coupled", COUPLED):
        for in_scan in True, False:
            feeds = {"A": 1, "B": "feed", "C": 0}
            species = {
                each: Species(feed, f"{1 - k / 4} * D" if in_scan else None)
                for k, (each, feed) in enumerate(feeds.items())
            }
            stores = [
                Isotherm(each, loading, None, exchange) for each, loading, exchange in isotherms
            ]
            chemistry = Chemistry(species, [Reaction(*each) for each in reactions], stores)
            stated, feed = dict.fromkeys(SPANS, 1.0) | {"velocity": 1.0}, bt_jax.Feed.pulse(2.0)
            if in_scan:
                flow, stated["washcoat_diffusivity"] = bt_jax.solve_flow(medium), 0.03
                model = bt_jax.PoreModel(flow, stated, chemistry=chemistry, feed=feed)
            else:
                model = bt_jax.ReactiveColumn(1, chemistry, stated | {"dispersion": "D"}, feed=feed)
            tolerance = float(model.tolerance)
            exact = model.with_tolerance(tolerance / (TIGHTER if in_scan else COLUMN_TIGHTER))
            for _ in range(count):
                point = {n: float(np.exp(random.uniform(*np.log(e)))) for n, e in SPANS.items()}
                times = np.linspace(0.02, 1, TIMES) * 10 ** random.uniform(0, 1.5)
                found, scales = model.solve(point, times), model.scales(point)
                error = distance((exact(point, times) / scales).T, (found.curve / scales).T).max()
                yield (
                    f"{'Scan' if in_scan else 'Column'}, {name} network",
                    error,
                    tolerance,
                    found.error,
                )
