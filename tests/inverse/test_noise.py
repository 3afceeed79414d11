"""Intervals in correlated noise, and fits that support none."""

import numpy as np
import pytest

from bt_jax import ColumnModel, InputError, Measurement, fit, fit_jointly, sample_posterior
from bt_jax.plot.fit import plot_fit
from experiments.identification.correlated import autoregression
from tests.inverse.formulas import LINE, NOISE, RANGES, RISE, TIMES, rise

WIDE = {"a": (-50, 50), "b": (-50, 50)}
DRIFT = autoregression(np.random.default_rng(3), 0.8, TIMES.size)


@pytest.mark.parametrize(
    ("correlation", "least", "most"), [(0, 92, 98), (0.5, 90, 99), (0.8, 90, 99)]
)
def test_intervals_cover_the_truth(correlation, least, most):
    rng, hits = np.random.default_rng(2), []
    for _ in range(200):
        measured = 1 + 2 * TIMES + 0.01 * autoregression(rng, correlation, TIMES.size)
        rows = rng.permutation(TIMES.size)
        a, b = fit(LINE, TIMES[rows], measured[rows], WIDE, starts=1).parameters.values()
        hits += [a.interval[0] < 1 < a.interval[1], b.interval[0] < 2 < b.interval[1]]
    assert least <= 100 * np.mean(hits) <= most


@pytest.mark.parametrize("noise", [None, 0.01])
def test_the_order_of_rows_changes_nothing(noise):
    measured, rows = rise(1, 3) + 0.01 * DRIFT, np.random.default_rng(0).permutation(TIMES.size)
    found = fit(RISE, TIMES, measured, RANGES, noise=noise)
    shuffled = fit(RISE, TIMES[rows], measured[rows], RANGES, noise=noise)
    assert found.widening > 2
    assert shuffled.parameters["b"].interval == pytest.approx(found.parameters["b"].interval)
    assert "residuals are alike" in shuffled.notes[0]


@pytest.mark.parametrize("repeat", [np.tile, np.repeat], ids=["two runs", "coarse clock"])
def test_equal_times_do_not_hide_a_correlation(repeat):
    times = repeat(np.linspace(0, 2, 500), 2)
    measured = 1 + 2 * times + 0.01 * autoregression(np.random.default_rng(0), 0.7, times.size)
    found = fit(LINE, times, measured, WIDE)
    assert found.lag_one == pytest.approx(0.7, abs=0.05)
    assert found.widening == pytest.approx(np.sqrt(1.7 / 0.3), rel=0.1)


def test_the_posterior_matches_the_intervals_in_correlated_noise_and_a_range_from_zero():
    """b is a few errors above zero, so a prior uniform in its coordinate would pull it down."""
    pytest.importorskip("blackjax")
    found = fit(LINE, TIMES, 1 + 0.1 * TIMES + 0.03 * DRIFT, {"a": (-5, 5), "b": (0, 1e6)})
    posterior = sample_posterior(found)
    assert found.widening > 2
    assert posterior.converged
    for name, estimate in found.parameters.items():
        low, _, high = posterior.quantiles(name)
        assert (low, high) == pytest.approx(estimate.interval, abs=0.06 * (high - low))


def test_a_model_that_misses_the_data_says_so_first_and_gives_no_interval():
    found = fit(LINE, TIMES, rise(1, 3) + 0.001 * NOISE, WIDE)
    assert str(found).startswith("The model does not describe the data")
    assert "±" not in str(found)
    for estimate in found.parameters.values():
        assert estimate.interval == (-50, 50)
        assert np.isnan(estimate.standard_error)
        assert not estimate.identifiable
    assert plot_fit(found).get_suptitle().startswith("No fit")
    with pytest.raises(InputError, match="does not describe"):
        sample_posterior(found)


def test_one_curve_that_is_missed_among_many_is_named():
    curves = [Measurement(RISE, TIMES, rise(1, 3) + 0.01 * NOISE, name="good")] * 9
    curves.append(Measurement(RISE, TIMES, rise(1, 2) + 0.01 * NOISE, name="late"))
    assert "residuals of late" in fit_jointly(curves, RANGES).rejection


@pytest.mark.parametrize(
    ("measured", "noise"),
    [(2 * TIMES + NOISE, None), (1 + 0.01 * DRIFT, None), (2 * TIMES + DRIFT, 1.0)],
    ids=["white", "flat", "stated"],
)
def test_noise_as_large_as_the_curve_is_no_misfit(measured, noise):
    found = fit(LINE, TIMES, measured, WIDE, noise=noise)
    assert found.rejection is None
    assert found.parameters["b"].identifiable


def test_an_open_column_is_refused_for_a_stirred_sample_and_doubted_for_a_short_one():
    """A finite sample tends to a stirred tank as its Péclet number falls."""
    column, ranges = ColumnModel(1, {"velocity": 1}), {"dispersion": (1e-3, 100)}
    found = fit(column, 2 * TIMES, rise(1, 2) + 0.002 * NOISE, ranges)
    assert str(found).startswith("An open column does not apply")
    assert 'end = "closed"' in found.rejection
    assert found.parameters["dispersion"].interval == (1e-3, 100)
    closed = ColumnModel(1, {"velocity": 1}, end="closed")
    found = fit(closed, 2 * TIMES, closed({"dispersion": 2}, 2 * TIMES) + 0.002 * NOISE, ranges)
    assert found.values["dispersion"] == pytest.approx(2, rel=0.03)
    assert not found.notes
    for peclet, doubted in (10, True), (40, False):
        measured = column({"dispersion": 1 / peclet}, TIMES) + 0.002 * NOISE
        found = fit(column, TIMES, measured, ranges)
        assert found.parameters["dispersion"].identifiable
        assert ("open column" in str(found)) == doubted
