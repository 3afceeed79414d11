"""Columns with published results."""

import numpy as np

from bt_jax import Chemistry, Feed, Isotherm, Reaction, ReactiveColumn, Species

FEED, PULSE, VELOCITY, DISPERSION, CAPACITY, AFFINITIES = 10.0, 12.0, 0.1, 1e-5, 15.0, (0.1, 0.05)


def langmuir(tolerance: float = 1e-3) -> ReactiveColumn:
    """The two-component benchmark of CADET-Verification."""
    loadings = [Isotherm(x, f"q * K{x} * {x} / (1 + KA * A + KB * B)") for x in "AB"]
    chemistry = Chemistry(dict.fromkeys("AB", Species(FEED)), isotherms=loadings)
    stated = {"velocity": VELOCITY, "dispersion": DISPERSION, "q": CAPACITY}
    stated |= dict(zip(("KA", "KB"), AFFINITIES, strict=True))
    options = {"end": "closed", "feed": Feed.pulse(PULSE), "tolerance": tolerance}
    return ReactiveColumn(1.0, chemistry, stated, **options)


def nitrification(length: float) -> ReactiveColumn:
    """Van Genuchten's (1985) chain, in cm and hours. Ammonium decays in both phases."""
    chemistry = Chemistry(
        {"NH4": Species(1), "NO2": Species(), "NO3": Species()},
        [Reaction("NH4 -> NO2", "2 * 0.005 * NH4"), Reaction("NO2 -> NO3", "0.1 * NO2")],
        [Isotherm("NH4", "NH4")],
    )
    stated = {"velocity": 1, "dispersion": 0.18}
    return ReactiveColumn(length, chemistry, stated, concentration="resident")


def nitrification_exact(length: float, hours: float = 200) -> np.ndarray:
    """The Bromwich integral of that chain's transform."""
    s = 3 / hours + 1j * np.linspace(0, 10, 20_001)
    a, b, c = 2 * s + 0.01, s + 0.1, s  # what each species takes up
    roots = (1 - np.sqrt(1 + 4 * 0.18 * np.array([a, b, c]))) / 2
    first, second, third = np.exp(roots * length / 0.18) / (1 - roots) / s
    last = first / (b - a) / (c - a) + second / (a - b) / (c - b) + third / (a - c) / (b - c)
    transforms = np.array([first, 0.01 * (first - second) / (b - a), 0.001 * last])
    return np.trapezoid((np.exp(s * hours) * transforms).real, s.imag) / np.pi


def magnesium() -> ReactiveColumn:
    """HYDRUS's example of a Freundlich isotherm, in cm and days."""
    chemistry = Chemistry(
        {"Mg": Species(10)}, isotherms=[Isotherm("Mg", "0.884 / 0.633 * K * Mg**beta")]
    )
    stated = {"velocity": 6.495 / 0.633, "dispersion": "2.727 * velocity", "K": 1.0, "beta": 1.0}
    return ReactiveColumn(10.75, chemistry, stated, feed=Feed.pulse(14.919))
