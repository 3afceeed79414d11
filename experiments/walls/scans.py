"""Whole samples: the same spheres on voxels of two sizes, and what smooth walls cost."""

from collections.abc import Iterator

import numpy as np

from bt_jax import Medium, PoreModel, fit, refine, solve_flow
from experiments.benchmark import media

STATED = {"velocity": 0.047, "Da": 20.0, "Pe": 2.0, "washcoat_diffusivity": 0.01}
TIMES = np.linspace(2e-5, 4e-3, 200)
POINTS = {"Da": [2, 20, 40, 200, 1000, 20000], "Pe": [2, 2, 5, 5, 5, 5]}
REFERENCE = [0.878, 0.597, 0.732, 0.548, 0.371, 0.167]
RANGES = {"Da": (0.2, 2e4), "Pe": (0.2, 50.0)}
NOISE = 0.002


def reference(factor: int) -> Medium:
    labels = np.load(media.data(f"reference/spheres32_x{factor}.npz"))["labels"]
    return Medium(labels, 2e-6 / factor)


def drawn(seed: int, factor: int) -> Medium:
    """Spheres 5 to 10 coarse voxels wide, on voxels `factor` times finer."""
    random, shape = np.random.default_rng(seed), np.array([32, 16, 16])
    radius, solid = random.uniform(2.5, 5), random.uniform(0.25, 0.5)
    count = -np.log(1 - solid) * np.prod(shape + 2 * radius) / (4 / 3 * np.pi * radius**3)
    x, phases = (np.indices(factor * shape) + 0.5) / factor, np.zeros(factor * shape, np.uint8)
    for k, centre in enumerate(random.uniform(-radius, shape + radius, (round(count), 3))):
        inside = ((x - centre[:, None, None, None]) ** 2).sum(axis=0) <= radius**2
        phases[inside & (phases == 0)] = 1 + k % 2
    return Medium(phases, 2e-6 / factor)


def model_of(medium: Medium, **options) -> PoreModel:
    return PoreModel(solve_flow(medium), STATED, tolerance=1e-4, **options)


def fits(coarse: Medium, fine: Medium, points: list[dict], seed: int) -> Iterator[tuple]:
    """The truth, a name and its estimate, from fitting `coarse` to noisy curves of `fine`."""
    model, truth, random = model_of(coarse), model_of(fine), np.random.default_rng(seed)
    for point in points:
        measured = truth(point, TIMES) + random.normal(0, NOISE, len(TIMES))
        for names in ("Da", "Pe"), ("Da",):
            start = model.replaced(
                parameters=model.parameters | {"Pe": np.array(float(point["Pe"]))}
            )
            found = fit(start, TIMES, measured, {name: RANGES[name] for name in names})
            for name, estimate in found.parameters.items():
                yield point[name], f"{name} of {len(names)}", estimate


def costs(medium: Medium) -> Iterator[tuple[str, float, float]]:
    """The warm seconds of the benchmark's curves on voxel walls and on smooth ones."""
    from experiments.benchmark.ours import TOLERANCES, warm  # which turns JAX's cache off

    flow = solve_flow(medium)
    for reaction, points in ("linear", media.POINTS), ("inhibited", media.POINTS[3:]):
        values = media.parameters(reaction) | {"velocity": medium.length / media.RESIDENCE}
        settings = {"inlet": "fixed", "outlet": "area", "tolerance": TOLERANCES[reaction]}
        pair = [
            PoreModel(flow, values, reaction=reaction, walls=w, **settings)
            for w in ("voxels", "smooth")
        ]
        for model in pair:
            model(points[0], media.TIMES)
        times = [[warm(lambda m=m, p=p: m(p, media.TIMES))[0] for m in pair] for p in points]
        yield reaction, *np.mean(times, axis=0)


def refining(factors: tuple[int, ...]) -> Iterator[tuple[str, int, float, float]]:
    """At Da 1,000: the walls, the factor, the steady outlet's error, and a warm curve's seconds."""
    from experiments.benchmark.ours import warm

    for walls, factor in ("smooth", 1), *(("voxels", factor) for factor in factors):
        model = model_of(refine(reference(1), factor), walls=walls)
        point, times = {"Da": 1000, "Pe": 5}, np.append(TIMES[:-1], 1.0)
        model(point, times)
        seconds, curve = warm(lambda m=model, p=point, t=times: m(p, t))
        yield walls, factor, float(curve[-1]) - REFERENCE[4], seconds
