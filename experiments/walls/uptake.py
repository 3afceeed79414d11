"""A body's uptake in a stirred tank over the exact one. Lengths are in voxels of the scan."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import brentq

from bt_jax import Medium, Phase, PoreModel, solve_flow

STIRRED = 1e5  # the pores' diffusivity over the body's, which is 1


def coating(thickness: int, *, plate: bool = False) -> Medium:
    """A flat coat on a symmetry plane; or a plate, with pores on both sides."""
    return Medium(np.array([[0, *[2] * thickness, *[0] * plate]]), 1.0)


def sphere(diameter: float, offset: np.ndarray, phase: Phase = Phase.WASHCOAT) -> Medium:
    side = int(diameter) + 6
    x = np.indices(3 * (side,)) + 0.5 - (side / 2 + np.asarray(offset))[:, None, None, None]
    return Medium(phase * ((x**2).sum(axis=0) <= diameter**2 / 4), 1.0)


def radius(medium: Medium) -> float:
    """That of a sphere as large as the solid."""
    return medium.voxel_size * (3 * np.count_nonzero(medium.phases) / (4 * np.pi)) ** (1 / 3)


def tank(medium: Medium, stated: dict | None = None, **options) -> PoreModel:
    values = {"velocity": 1.0, "diffusivity": STIRRED, "washcoat_diffusivity": 1 / STIRRED}
    return PoreModel(
        solve_flow(medium), values | {"rate_constant": 0.0} | (stated or {}), **options
    )


def section(model: PoreModel) -> float:
    medium = model.setup.flow.medium
    return medium.phases[0].size * medium.voxel_size**2


def steady(model: PoreModel, values: dict, expected: float):
    """The uptake, and the solution, at a flow rate that leaves about 0.8 of the feed."""
    flow_rate = 4 * expected
    solution = model.solve(
        values | {"velocity": flow_rate / section(model)}, [1e3 + 1e6 / flow_rate]
    )
    return flow_rate * (1 - float(solution.curve[0])), solution


def slab_uptake(thickness: float, modulus):
    return modulus * np.tanh(modulus * thickness)


def sphere_uptake(a: float, modulus):
    return 4 * np.pi * a * (a * modulus / np.tanh(a * modulus) - 1)


def linear(model: PoreModel, exact, moduli) -> np.ndarray:
    """At each voxel Thiele modulus, for `exact(modulus)`."""
    ratios = []
    for modulus in moduli:
        uptake, solution = steady(model, {"rate_constant": modulus**2}, exact(modulus))
        ratios.append(uptake / solution.curve[0] / exact(modulus))
    return np.array(ratios)


def in_time(model: PoreModel, exact, moduli: np.ndarray, capacity: float = 1e4):
    """A sorbent's rate of uptake, and the amount held, at times of capacity / modulus²."""
    times, medium = capacity / moduli**2, model.setup.flow.medium
    flow_rate, pores = 30 * exact(1.0), np.sum(medium.phases == 0) * medium.voxel_size**3
    values = {"washcoat_capacity": capacity, "velocity": flow_rate / section(model)}

    def tank_at(s):
        return flow_rate / (flow_rate + pores * s + exact(np.sqrt(capacity * s))) / s

    rate = (1 - model(values, times)) / inverted(lambda s: 1 / s - tank_at(s), times)
    coat = np.asarray(model.fields(values, times))[:, medium.phases == Phase.WASHCOAT]
    held = inverted(lambda s: tank_at(s) * exact(np.sqrt(capacity * s)) / s, times)
    return np.asarray(rate), capacity * medium.voxel_size**3 * coat.sum(axis=1) / held


def inverted(transform, times: np.ndarray, terms: int = 24) -> np.ndarray:
    """The inverse Laplace transform, on Talbot's contour."""
    angle = np.pi * (np.arange(terms) + 0.5) / terms
    scale = 0.4 * terms / times[:, None]
    s = scale * angle * (1 / np.tan(angle) + 1j)
    slope = scale * (1 / np.tan(angle) - angle / np.sin(angle) ** 2 + 1j)
    return (np.exp(s * times[:, None]) * transform(s) * slope).imag.sum(axis=1) / terms


def inhibited_uptakes(
    depth: float, modulus: float, inhibition: float, wall: float, spherical=False
):
    """Each steady flux into a slab or a sphere of this depth, by shooting from its middle."""

    def shot(log_centre: float) -> np.ndarray:
        def slopes(x, y):  # of ln c, so that nothing underflows
            rate = modulus**2 / (1 + inhibition * np.exp(min(y[0], 50))) ** 2
            return y[1], rate - y[1] ** 2 - 2 * spherical * y[1] / x

        return solve_ivp(slopes, (1e-9, depth), [log_centre, 0], "LSODA", rtol=1e-8).y[:, -1]

    guesses = np.log(wall) - np.geomspace(
        1e-12, 1 + 1.01 * modulus * depth, 60 if inhibition > 8 else 2
    )
    misses = [shot(guess)[0] - np.log(wall) for guess in guesses]
    brackets = np.flatnonzero(np.diff(np.sign(misses)))
    roots = [brentq(lambda x: shot(x)[0] - np.log(wall), *guesses[k : k + 2]) for k in brackets]
    return np.array([wall * shot(root)[1] for root in roots])


def inhibited(
    model: PoreModel, depth: float, area: float, moduli, inhibition: float, spherical=False
):
    """Against the nearest steady state; and `Solution.front_sharpness`."""
    found = []
    for modulus in moduli:
        problem = depth, modulus, inhibition
        expected = area * inhibited_uptakes(*problem, 0.8, spherical).max()
        values = {"rate_constant": modulus**2, "inhibition": inhibition}
        uptake, solution = steady(model, values, expected)
        ratios = uptake / area / inhibited_uptakes(*problem, float(solution.curve[0]), spherical)
        found.append((ratios[abs(ratios - 1).argmin()], float(solution.front_sharpness)))
    return np.array(found).T


def surface(medium: Medium, **options) -> float:
    """An inert sphere's uptake under kinetic control."""
    model = tank(medium, {"surface_rate_constant": 1.0}, **options)
    uptake, solution = steady(model, {}, expected := 4 * np.pi * radius(medium) ** 2)
    return uptake / float(solution.curve[0]) / expected


def molins(cells: int, rates: list[float], **options) -> np.ndarray:
    """The uptake in m/s of a disc in a channel (Molins et al. 2021), over its area and the feed."""
    size, velocity = 1e-3 / cells, 1.2e-3
    x, y = (np.indices((cells, cells // 2)) + 0.5) * size
    medium = Medium(np.hypot(x - 5e-4, y - 2.5e-4) <= 1e-4, size)
    values = {"velocity": velocity, "diffusivity": 1e-9, "surface_rate_constant": 0.0}
    model = PoreModel(solve_flow(medium, "wall"), values, inlet="fixed", tolerance=1e-8, **options)
    outlets = np.array([model({"surface_rate_constant": rate}, [1e4])[0] for rate in rates])
    return (1 - outlets) * velocity * 5e-4 / (np.pi * 2e-4)
