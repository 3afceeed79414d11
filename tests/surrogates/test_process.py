"""The process against the textbook formulas."""

import jax
import numpy as np
import pytest

from bt_jax.surrogates import process
from bt_jax.surrogates.box import Box, bend
from tests.checks import assert_lowers_for_cuda

FORMULAS = {
    "rbf": lambda r: np.exp(-(r**2) / 2),
    "matern": lambda r: (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r),
    "rational_quadratic": lambda r: (1 + r**2 / 4) ** -2.0,
}


@pytest.mark.parametrize("kernel", FORMULAS)
def test_posterior_and_its_gradient_at_a_training_point(kernel):
    rng = np.random.default_rng(0)
    points = rng.random((30, 2))
    curves = rng.normal(np.sin(3 * points @ rng.random((2, 20))), 0.05)
    found = process.fit(Box.of({"a": (1, 2), "b": (1, 2)}), points, curves, 0, kernel=kernel)

    def covariance(x):
        scaled = bend(x, np.asarray(found.stretch)) / found.lengths
        return FORMULAS[kernel](np.linalg.norm(scaled[..., None, :] - found.centres, axis=-1))

    for x in (np.array([0.3, 0.6]), points[0]):
        gain = np.linalg.solve(covariance(points) + found.noise * np.eye(30), covariance(x))
        mean = curves.mean(axis=0)
        np.testing.assert_allclose(found(x), mean + gain @ (curves - mean), atol=1e-8)
        variance = 1 - gain @ covariance(x) + found.noise
        np.testing.assert_allclose(found.deviation(x) ** 2, variance, rtol=1e-5)
    assert np.isfinite(jax.grad(lambda x: found(x).sum())(points[0])).all()
    assert_lowers_for_cuda(lambda x: found.deviation(x), points[0])
