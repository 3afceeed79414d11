"""Smooth walls against closed forms and finer scans. Each study prints Markdown rows."""

import argparse
from functools import partial

import jax
import numpy as np

from bt_jax import Phase, refine
from bt_jax.core.solution import SHARPEST_FRONT
from bt_jax.runtime.compiling import tune_process
from experiments.benchmark.media import MEDIA
from experiments.walls import ladder, scans, uptake

MODULI = np.geomspace(0.05, 100, 40)


def row(*cells) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def span(ratios) -> str:
    return f"{100 * (np.min(ratios) - 1):+.1f} to {100 * (np.max(ratios) - 1):+.1f} %"


def fit_ladder() -> None:
    for rungs in 4, 5, 6:
        depths, volumes, errors = ladder.fit(rungs)
        row(depths.round(5), volumes.round(5), *(f"{name} {e:.2%}" for name, e in errors.items()))


def closed_forms() -> None:
    random = np.random.default_rng(2)
    shapes = [(random.uniform(8, 9 if k % 2 else 16), random.random(3)) for k in range(12)]
    balls, coats = [uptake.sphere(*shape) for shape in shapes], (1, 2, 3, 5, 8)
    bodies = {
        "Flat": [(uptake.coating(a), partial(uptake.slab_uptake, a)) for a in coats],
        "Sphere": [(b, partial(uptake.sphere_uptake, uptake.radius(b))) for b in balls],
    }
    for name, each in bodies.items():
        for walls in "smooth", "voxels":
            tanks = [(uptake.tank(medium, walls=walls), exact) for medium, exact in each]
            row(name, walls, "linear", span([uptake.linear(*tank, MODULI) for tank in tanks]))
            rate, held = np.stack([uptake.in_time(*tank, MODULI[::-1]) for tank in tanks[1:6:2]], 1)
            row(name, walls, "held", span(held), "rate", span(rate[:, MODULI[::-1] > 1.5]))
    for factor in 2, 3, 4:
        ball, exact = bodies["Sphere"][1]
        row(
            "Refined",
            factor,
            span(uptake.linear(uptake.tank(refine(ball, factor)), exact, MODULI[::3])),
        )
    for walls in "smooth", "voxels":
        inert = [uptake.sphere(*shape, Phase.INERT) for shape in shapes]
        row("Surface", walls, span([uptake.surface(ball, walls=walls) for ball in inert]))
        row("Molins", walls, uptake.molins(256, [8.9125e-4, 1e-7], walls=walls) / [4.335e-5, 1e-7])


def fronts() -> None:
    ball = uptake.sphere(8, [0.6, 0.2, 0.9])
    a = uptake.radius(ball)
    bodies = [(uptake.coating(t), t, 1, False) for t in (1, 3)] + [
        (ball, a, 4 * np.pi * a**2, True)
    ]
    for inhibition in 4, 10, 20, 50:
        for medium, depth, area, spherical in bodies[: 3 if inhibition == 4 else 2]:
            model = uptake.tank(medium, {"inhibition": inhibition}, reaction="inhibited")
            found, sharpness = uptake.inhibited(
                model, depth, area, MODULI[12:], inhibition, spherical
            )
            row(
                inhibition,
                f"{depth:.0f}",
                span(found),
                "unflagged",
                span(found[sharpness <= SHARPEST_FRONT]),
            )


def packing() -> None:
    for factor, walls in (1, "voxels"), (1, "smooth"), (3, "smooth"):
        steady = scans.model_of(scans.reference(factor), walls=walls).curves(scans.POINTS, [1.0])
        row(walls, factor, *(f"{value:.3f}" for value in steady[:, 0]))


def fits() -> None:
    points = [{"Da": Da, "Pe": Pe} for Da, Pe in ((2, 2), (20, 2), (200, 5), (1000, 5))]
    for found in scans.fits(scans.reference(1), scans.reference(3), points, seed=0):
        row(*found)
    held = []
    for seed in range(2, 8):
        random = np.random.default_rng(seed)
        points = [{"Da": 2 * 500 ** random.random(), "Pe": 20 ** random.random()} for _ in range(2)]
        for truth, name, e in scans.fits(scans.drawn(seed, 1), scans.drawn(seed, 3), points, seed):
            held.append([low <= truth <= high for low, high in (e.interval, e.noise_interval)])
            row(seed, f"{truth:.4g}", name, e, held[-1])
    row("Hold the truth, with the grid's error and without", np.sum(held, axis=0), len(held))


def cost() -> None:
    for name in "wall", "packing", "electrode":
        for reaction, voxels, smooth in scans.costs(MEDIA[name]()):
            row(name, reaction, f"{voxels:.2f}", f"{smooth:.2f}", f"{smooth / voxels:.2f}")
    for walls, factor, error, seconds in scans.refining((1, 2, 4, 5)):
        row(walls, factor, f"{error:+.3f}", f"{seconds:.3f}")


STUDIES = {
    "ladder": fit_ladder,
    "uptake": closed_forms,
    "fronts": fronts,
    "packing": packing,
    "fits": fits,
    "cost": cost,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m experiments.walls", description=__doc__)
    parser.add_argument("study", choices=STUDIES)
    tune_process()
    jax.config.update("jax_enable_x64", True)
    STUDIES[parser.parse_args().study]()
