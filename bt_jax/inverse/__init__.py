"""From measured curves back to parameters, with their uncertainty."""

from bt_jax.inverse.estimate import Estimate
from bt_jax.inverse.fitting import Fit, fit, fit_jointly
from bt_jax.inverse.measurement import CORRECTIONS, Measurement, is_correction
from bt_jax.inverse.posterior import Posterior, sample_posterior

__all__ = [
    "CORRECTIONS",
    "Estimate",
    "Fit",
    "Measurement",
    "Posterior",
    "fit",
    "fit_jointly",
    "is_correction",
    "sample_posterior",
]
