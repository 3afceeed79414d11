"""Chemistry in scans: Golay's slit, a fit of three species, and what species cost."""

import time

import jax
import numpy as np

from bt_jax import (
    Chemistry,
    Flow,
    Isotherm,
    Medium,
    PoreModel,
    Reaction,
    Species,
    SteadyModel,
    fit,
    solve_flow,
)
from bt_jax.runtime.compiling import tune_process
from experiments.benchmark.measure import Run, timed
from experiments.benchmark.media import MEDIA, RESIDENCE, TIMES, electrode


def start_jax() -> None:
    tune_process()
    jax.config.update("jax_enable_x64", True)


def golay(stored: float, peclet: float, width: int = 20) -> tuple[float, float]:
    """The speed and the dispersion in a slit with sorbing walls, each over Golay's.

    They come from the curve's moments at two lengths, so that the ends drop out.
    """
    moments = []
    for length in 1000, 2000:  # voxels of 1 m, and a mean speed of 1 m/s
        phases = np.ones((length, width + 2, 1), np.uint8)
        phases[:, 1:-1] = 0
        along, edges = np.zeros((length + 1, width + 2, 1)), np.linspace(0, 1, width + 1)
        along[:, 1:-1, 0] = np.diff(3 * edges**2 - 2 * edges**3)
        faces = along, np.zeros((length, width + 3, 1)), np.zeros((length, width + 2, 2))
        chemistry = Chemistry(
            {"A": Species(1, width / peclet)},
            isotherms=[Isotherm("A", "K * A", "inert surface")],
        )
        stated = {"velocity": width / (width + 2), "K": stored * width / 2}
        flow = Flow.from_velocities(Medium(phases, 1.0), faces)
        times = np.linspace(0, 3 * length * (1 + stored), 3000)
        rest = 1 - PoreModel(flow, stated, chemistry=chemistry)({}, times)[:, 0]
        mean = np.trapezoid(rest, times)
        moments.append([mean, 2 * np.trapezoid(times * rest, times) - mean**2])
    delay, spread = np.diff(moments, axis=0)[0] / 1000
    taylor = peclet**2 * (1 + 9 * stored + 25.5 * stored**2) / (210 * (1 + stored) ** 3)
    exact = width / peclet * (1 / (1 + stored) + taylor)
    return (1 + stored) / delay, spread / 2 / delay**3 / exact


def recovery(side: int = 16, noise: float = 0.01) -> list[tuple[str, float, object]]:
    """Each constant of A → B → C, with A adsorbed, from noisy curves on the electrode."""
    medium = electrode(side)
    truth = {"k1": 4 / RESIDENCE, "k2": 2 / RESIDENCE, "K": 1.5}
    diffusivity = medium.length**2 / RESIDENCE / 2
    chemistry = Chemistry(
        {name: Species(float(name == "A"), diffusivity) for name in "ABC"},
        [Reaction("A -> B", "k1 * A / (1 + K * A)"), Reaction("B -> C", "k2 * B")],
        [Isotherm("A", "5 * K * A / (1 + K * A)")],
    )
    stated = {"velocity": medium.length / RESIDENCE, "washcoat_diffusivity": 0.1}
    model = PoreModel(solve_flow(medium), stated | truth, chemistry=chemistry)
    times = np.linspace(0.05, 3, 40) * RESIDENCE
    clean = np.asarray(model.with_tolerance(1e-5)({}, times))
    noisy = clean + noise * clean.max(axis=0) * np.random.default_rng(0).normal(size=clean.shape)
    ranges = {name: (value / 20, value * 10) for name, value in truth.items()}
    start = {name: value * k for (name, value), k in zip(truth.items(), (0.4, 2.5, 3), strict=True)}
    found = fit(model, times, noisy, ranges, start, grid_error=False)
    return [(name, truth[name], found.parameters[name]) for name in truth]


def _on(name: str, kind: str) -> PoreModel:
    """At Pe 0.5 and Da 100."""
    medium = MEDIA[name]()
    velocity = medium.length / RESIDENCE
    diffusivity = velocity * medium.length / 0.5
    flow, k = solve_flow(medium), 100 * diffusivity / medium.length**2
    stated = {"velocity": velocity, "washcoat_diffusivity": 0.01}
    if kind in ("linear", "inhibited"):
        own = {"diffusivity": diffusivity, "rate_constant": k, "inhibition": 4}
        return PoreModel(flow, stated | own, reaction=kind)
    feeds = {"A": 1, "B": 0.6 * (kind == "coupled"), "C": 0}
    species = {n: Species(x, (1 - 0.1 * j) * diffusivity) for j, (n, x) in enumerate(feeds.items())}
    reactions = [Reaction("A -> B", "k * A"), Reaction("B -> C", "k / 4 * B")]
    if kind == "coupled":
        reactions = [Reaction("A + 0.5 B -> C", "k * A * B / (1 + 4 * A)**2")]
    return PoreModel(flow, stated | {"k": k}, chemistry=Chemistry(species, reactions))


def curve_and_steady(name: str, kind: str) -> tuple[Run, Run]:
    """One curve, and one steady state. For a process of its own."""
    start_jax()
    model = _on(name, kind)

    def run(own: PoreModel, times: np.ndarray) -> Run:
        cold, *warm = (timed(lambda: own({}, times).block_until_ready())[0] for _ in range(3))
        return Run(min(warm), cold=cold)

    return run(model, TIMES), run(model.at_steady_state(), TIMES[:1])


def activation_energy(grid_error: bool) -> Run:
    """From 16 noisy conversions on the wall: the seconds of the flow and the fit, cold."""
    start_jax()
    medium, began = MEDIA["wall"](), time.perf_counter()
    stated = {"velocity": 0.047, "diffusivity": 5e-5, "washcoat_diffusivity": 0.01}
    stated |= {"rate_constant": "k550 * exp(-E / R * (1 / temperature - 1 / 550))"}
    stated |= {"k550": 3000.0, "E": 9e4, "temperature": 550.0}
    model = SteadyModel(PoreModel(solve_flow(medium), stated), "temperature")
    temperatures = np.linspace(450, 650, 16)
    making, clean = timed(lambda: np.asarray(model({}, temperatures)))
    noisy = clean + 0.005 * np.random.default_rng(0).normal(size=16)
    ranges, start = {"k550": (10, 1e5), "E": (2e4, 2e5)}, {"k550": 1000, "E": 6e4}
    found = fit(model, temperatures, noisy, ranges, start, grid_error=grid_error)
    return Run(time.perf_counter() - began - making, note=str(found.parameters["E"]))
