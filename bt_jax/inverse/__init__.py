"""From measured curves back to parameters, with their uncertainty."""

from bt_jax.inverse.fitting import Fit, fit, fit_jointly
from bt_jax.inverse.intervals import Estimate
from bt_jax.inverse.posterior import Posterior, sample_posterior
from bt_jax.inverse.problem import CORRECTIONS, Measurement

__all__ = [
    "CORRECTIONS",
    "Estimate",
    "Fit",
    "Measurement",
    "Posterior",
    "fit",
    "fit_jointly",
    "sample_posterior",
]
