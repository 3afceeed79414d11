"""The minimax fit of a wall's ladder, together with the voxels behind it, to a flat coating."""

import numpy as np
from scipy.optimize import minimize

from experiments.walls.uptake import slab_uptake

MODULI = np.geomspace(0.1, 110, 48)
THICKNESSES = (1, 2, 3, 8)
ALLOWED = {"linear": 0.01, "periodic": 0.04, "inhibited": 0.05}


def chain(gaps: np.ndarray, volumes: np.ndarray, thickness: int) -> tuple[list, list]:
    """The resistance before each unknown, and its volume: rungs, core, then whole voxels."""
    resistances = [*gaps, 1.5 - gaps.sum(), *[1.0] * thickness]
    return resistances[: len(gaps) + thickness - 1], [
        *volumes,
        1 - volumes.sum(),
        *[1.0] * (thickness - 1),
    ]


def admittance(resistances: list, volumes: list, s: np.ndarray) -> np.ndarray:
    behind = 0
    for resistance, volume in zip(resistances[::-1], volumes[::-1], strict=True):
        behind = 1 / (resistance + 1 / (behind + volume * s))
    return behind


def inhibited_flux(resistances: list, volumes: list, inhibition: float = 4.0) -> np.ndarray:
    """At each of `MODULI`, by bisection on the logarithm of the innermost concentration."""
    low, high = np.full_like(MODULI, -700), np.zeros_like(MODULI)
    for _ in range(48):
        middle = (low + high) / 2
        c, flux = np.exp(middle), 0
        for resistance, volume in zip(resistances[::-1], volumes[::-1], strict=True):
            flux = flux + volume * MODULI**2 * c / (1 + inhibition * np.minimum(c, 1e9)) ** 2
            c = np.minimum(c + resistance * flux, 1e9)
        low, high = np.where(c > 1, low, middle), np.where(c > 1, middle, high)
    return flux


def fine(thickness: int) -> tuple[list, list]:
    edges = thickness * np.linspace(0, 1, 601) ** 3
    return list(np.diff((edges[1:] + edges[:-1]) / 2, prepend=0)), list(np.diff(edges))


def fit(rungs: int) -> tuple[np.ndarray, np.ndarray, dict[str, float]]:
    """The depths of the rungs and the core, the rungs' volumes, and the worst errors."""
    exact = {a: inhibited_flux(*fine(a)) for a in THICKNESSES[:3]}

    def errors(x: np.ndarray) -> dict[str, np.ndarray]:
        found: dict[str, list] = {name: [] for name in ALLOWED}
        for a in THICKNESSES:
            own = chain(*np.split(np.exp(x), [rungs + 1]), a)
            found["linear"].append(admittance(*own, MODULI**2) / slab_uptake(a, MODULI))
            ours = admittance(*own, 1j * MODULI**2) / slab_uptake(a, np.sqrt(1j) * MODULI)
            found["periodic"].append(1 + abs(ours - 1))
            if a in exact:
                found["inhibited"].append(inhibited_flux(*own) / exact[a])
        return {name: np.concatenate(ratios) - 1 for name, ratios in found.items()}

    def slack(x: np.ndarray) -> np.ndarray:
        shares = np.concatenate([e / ALLOWED[name] for name, e in errors(x[:-1]).items()])
        return np.r_[x[-1] - shares, x[-1] + shares]

    start = np.log(np.r_[np.geomspace(0.004, 0.4, rungs + 1), np.geomspace(0.008, 0.15, rungs)])
    best = minimize(
        lambda x: x[-1],
        np.append(start, 5),
        method="SLSQP",
        constraints={"type": "ineq", "fun": slack},
        bounds=[(-8, 0)] * len(start) + [(0, None)],
        options={"maxiter": 80, "eps": 1e-5},
    ).x[:-1]
    gaps, volumes = np.split(np.exp(best), [rungs + 1])
    return gaps.cumsum(), volumes, {name: abs(e).max() for name, e in errors(best).items()}
