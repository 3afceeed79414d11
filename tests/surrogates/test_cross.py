"""MaxVol, and the cross approximation on functions that are hard for it."""

import numpy as np
import pytest

from bt_jax.surrogates import cross
from bt_jax.surrogates.box import Box
from bt_jax.surrogates.maxvol import maxvol
from bt_jax.surrogates.regressor import Samples
from tests.checks import assert_lowers_for_cuda, relative_error

T = np.linspace(0.1, 1, 20)


def approximate(function, ranges, budget, tolerance, **options):
    """The unseen error when the tolerance is first met, the curves used, and the result."""
    box = Box.of(ranges)

    def curves(points):
        return function(*(x[:, None] for x in box.from_unit(points).values()))

    samples, unseen = Samples(curves, budget), np.random.default_rng(1).random((200, len(ranges)))
    for found in cross.explore(box, samples, tolerance, 0, **options):
        if (error := relative_error(found.at(unseen), curves(unseen))) < tolerance:
            break
    assert len(samples) <= budget
    return error, len(samples), found


@pytest.mark.parametrize("rank", [8, 3, 0])
def test_maxvol_is_dominant_at_any_rank(rank):
    rng = np.random.default_rng(rank)
    matrix = rng.normal(size=(200, rank)) @ rng.normal(size=(rank, 8))
    rows = np.asarray(maxvol(matrix))
    weights = matrix @ np.linalg.pinv(matrix[rows], rcond=1e-12)
    assert len(set(rows)) == 8
    np.testing.assert_allclose(weights @ matrix[rows], matrix, atol=1e-10)
    assert np.linalg.norm(weights, axis=1).max() <= 1.01 * np.sqrt(8)
    if rank == 8:
        assert np.abs(weights).max() <= 1.01


def test_maxvol_finds_the_fekete_points():
    x = np.linspace(-1, 1, 2001)
    rows = maxvol(np.vander(x, 5), 1 + 1e-9)
    lobatto = [-1, -np.sqrt(3 / 7), 0, np.sqrt(3 / 7), 1]
    np.testing.assert_allclose(np.sort(x[rows]), lobatto, atol=2e-3)
    assert_lowers_for_cuda(maxvol, np.vander(x, 5))


@pytest.mark.parametrize("background", [0, 1])
def test_looks_elsewhere_when_the_middle_slice_says_nothing(background):
    middle = cross.unbend(np.zeros(1), np.log(10) / 2)[0] * 9 + 1  # where the first slices cross

    def function(x, y):
        return background * np.exp(-x * T / 5) + (x - middle + 1e-12) * np.sin(y * T / 4)

    assert approximate(function, {"x": (1, 10), "y": (1, 10)}, 400, 1e-6)[0] < 1e-6


def test_four_parameters_do_not_fill_the_grid():
    def function(a, b, c, d):
        return np.exp(-T * a / 20) / (1 + T**2 * b / 10 + np.sqrt(T * c) / 2 + np.log(1 + T * d))

    ranges = dict.fromkeys("abcd", (1, 10))
    error, used, found = approximate(function, ranges, 2000, 1e-5)
    assert error < 1e-5
    assert used < np.prod([len(nodes) for nodes in found.nodes]) / 4


def test_linear_interpolation_follows_a_kink():
    def function(x, y):
        return np.abs(x - 3 * T) + y * T

    ranges = {"x": (1, 4), "y": (1, 2)}
    assert approximate(function, ranges, 200, 3e-3, interpolation="linear")[0] < 3e-3
