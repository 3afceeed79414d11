"""How often intervals hold the truth when the noise is correlated, on column models."""

import argparse

import numpy as np
from scipy.signal import lfilter

from bt_jax import ColumnModel, Feed, fit

CORRELATIONS = (0.0, 0.3, 0.5, 0.8)
LEVEL = 0.01  # of the curve's peak
STEP = {"velocity": (0.1, 10), "dispersion": (0.01, 10)}


def cases() -> dict[str, tuple[ColumnModel, np.ndarray, dict]]:
    """Each case's model at its true parameters, its times and its ranges."""
    return {
        "Step, 25 points": (
            ColumnModel(30, {"velocity": 1.2, "dispersion": 0.9}),
            np.linspace(2, 60, 25),
            STEP,
        ),
        "Pulse with decay, 60 points even in the logarithm": (
            ColumnModel(30, {"velocity": 1, "dispersion": 0.5, "decay": 0.02}, feed=Feed.pulse(15)),
            np.geomspace(8, 90, 60),
            STEP | {"decay": (0, 1e4)},
        ),
        "Two regions, 100 points": (
            ColumnModel(
                30,
                {"velocity": 37.5, "dispersion": 15.6, "beta": 0.82, "omega": 0.87},
                model="two-region",
                feed=Feed.pulse(2.48),
            ),
            np.linspace(0.06, 6, 100),
            {"dispersion": (0.5, 500), "beta": (0.1, 1), "omega": (0.01, 100)},
        ),
    }


def autoregression(rng: np.random.Generator, correlation: float, size: int) -> np.ndarray:
    """Stationary noise of variance 1, with this correlation between neighbours."""
    shocks = rng.normal(size=size)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks)


def noise(options: argparse.Namespace) -> None:
    """The least and greatest coverage among each case's parameters, with the rows shuffled."""
    rng = np.random.default_rng(options.seed)
    for label, (model, times, ranges) in cases().items():
        curve = np.asarray(model({}, times))
        for correlation in CORRELATIONS:
            hits, widenings, rejected = [], [], 0
            for _ in range(options.trials):
                error = LEVEL * curve.max() * autoregression(rng, correlation, times.size)
                rows = rng.permutation(times.size)
                found = fit(model, times[rows], (curve + error)[rows], ranges, starts=1)
                ends = {name: e.interval for name, e in found.parameters.items()}
                hits.append([low <= model.parameters[n] <= high for n, (low, high) in ends.items()])
                widenings.append(found.widening)
                rejected += found.rejection is not None
            shares = 100 * np.mean(hits, axis=0)
            print(
                f"{label}, correlation {correlation}: {shares.min():.1f} to {shares.max():.1f} %; "
                f"median widening {np.median(widenings):.1f}; {rejected} called no fit",
                flush=True,
            )
