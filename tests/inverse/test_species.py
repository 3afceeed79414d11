"""Fits of several species, and of steady readings against a parameter."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from bt_jax import InputError, Measurement, fit, fit_jointly, sample_posterior
from bt_jax.plot.fit import plot_fit
from experiments.identification.correlated import autoregression
from tests.inverse.formulas import CHAIN_RANGES as RANGES
from tests.inverse.formulas import CHAIN_TRUTH as TRUTH
from tests.inverse.formulas import NOISE, RISE, TIMES, Chain, LightOff, chain

SIGMA = np.array([0.2, 0.02, 2e-8])
EXACT = chain(TIMES, **TRUTH)
MEASURED = EXACT + SIGMA * np.random.default_rng(0).normal(size=EXACT.shape)
A, B, C = MEASURED.T


@pytest.mark.parametrize(("noise", "drift"), [(None, 0), ({"A": 0.2}, 0.6)])
def test_intervals_cover_the_truth_although_only_a_trace_shows_k2(noise, drift):
    """A drift in the trace must not widen the interval of k1, which the others decide."""
    rng, hits = np.random.default_rng(0), []
    for _ in range(100):
        errors = np.transpose([autoregression(rng, rho, TIMES.size) for rho in (0, 0, drift)])
        found = fit(Chain(), TIMES, EXACT + SIGMA * errors, RANGES, TRUTH, noise=noise, starts=1)
        hits += [
            e.interval[0] < TRUTH[name] < e.interval[1] for name, e in found.parameters.items()
        ]
    assert 92 <= 100 * np.mean(hits) <= 98


def test_unknown_noise_gives_the_weighted_fit_at_each_species_own_level():
    found = fit(Chain(), TIMES, MEASURED, RANGES)
    levels = np.array(list(found.noise.values()))
    assert levels == pytest.approx((MEASURED - EXACT).std(axis=0), rel=0.05, abs=0)
    values, covariance = optimize.curve_fit(
        lambda t, k1, k2: (chain(t, k1, 1e-6 * k2) / levels).ravel(),
        TIMES,
        (MEASURED / levels).ravel(),
        absolute_sigma=True,
    )
    errors = np.sqrt(np.diag(covariance))
    for e, value, error, unit in zip(
        found.parameters.values(), values, errors, (1, 1e-6), strict=True
    ):
        assert e.value / unit == pytest.approx(value, abs=0.05 * error)
        assert e.standard_error / unit == pytest.approx(error, rel=0.02)
    np.testing.assert_allclose(found.curves[0]["C"], chain(TIMES, **found.values)[:, 2], rtol=1e-6)
    assert found.rms_residuals["C"] == pytest.approx(levels[2], rel=0.03, abs=0)
    assert "RMS residual of C" in str(found)
    labels = [ax.get_ylabel() for ax in plot_fit(found).axes[:3]]
    assert labels == ["A (mol/m³)", "B (mol/m³)", "C (mol/m³)"]


def test_data_without_noise_give_the_truth():
    found = fit(Chain(), TIMES, EXACT, RANGES)
    assert found.values == pytest.approx(TRUTH, rel=1e-6, abs=0)
    assert not found.notes


def test_species_at_their_own_times_share_one_solve_in_any_form():
    gaps = pd.DataFrame({"C": C, "A": A})
    gaps.loc[::2, "C"] = gaps.loc[30:, "A"] = np.nan
    own = {"A": TIMES[:30], "C": TIMES[1::2]}, {"C": C[1::2], "A": A[:30]}
    for times, values in (TIMES, gaps), own:
        m = Measurement(Chain(), times, values)
        assert m.arguments({})[1].size == 35
        np.testing.assert_allclose(
            m.predict(TRUTH), np.r_[EXACT[:30, 0], EXACT[1::2, 2]], rtol=1e-9
        )
        np.testing.assert_array_equal(m.values, np.r_[A[:30], C[1::2]])


def test_a_trace_that_is_missed_or_noisier_than_stated_is_named():
    found = fit(Chain(), TIMES, {"A": A, "B": B, "C": C[::-1]}, RANGES, starts=1)
    assert "residuals of C form a pattern" in found.rejection
    found = fit(Chain(), TIMES, MEASURED, RANGES, noise={"A": 0.2, "C": 2e-9})
    assert list(found.noise) == ["B"]
    assert found.notes[0].startswith("The residuals of C are 8.")  # this draw's are 1.6e-8
    assert all(e.interval[0] < TRUTH[n] < e.interval[1] for n, e in found.parameters.items())


@pytest.mark.parametrize("gains", [(1.02, 1, 1), (1, 0.98, 1)])
def test_species_that_disagree_do_not_pass_as_noisy(gains):
    found = fit(Chain(), TIMES, MEASURED * gains, RANGES)
    low, high = found.parameters["k1"].interval
    assert 1.5 < low < TRUTH["k1"] < high < 2.5
    assert "The species disagree" in str(found)


class Gridded(Chain):
    def grid_errors(self, parameters, times):
        """A tenth of k2."""
        return chain(times, **parameters)[None] * [0, 0, 0.1]


def test_runs_share_noise_levels_and_carry_each_species_corrections_and_grid_error():
    late = chain(np.maximum(TIMES - 0.12, 0), **TRUTH, feed=80)
    first = Measurement(Gridded(), TIMES, {"A": 1.2 * EXACT[:, 0], "C": EXACT[:, 2] + 3e-6})
    second = Measurement(
        Gridded(), TIMES, {"C": late[:, 2]}, fixed={"feed": 80, "time_offset": 0.12}
    )
    found = fit_jointly([first, second], RANGES | {"gain[A]": (0.5, 2), "baseline": (-0.1, 0.1)})
    expected = TRUTH | {"gain[A][1]": 1.2, "baseline[A][1]": 0, "baseline[C][1]": 3e-6}
    assert found.values == pytest.approx(expected | {"baseline[C][2]": 0}, rel=1e-4, abs=1e-10)
    assert list(found.noise) == ["A", "C"]
    assert found.parameters["k2"].grid_error == pytest.approx(1e-7, rel=1e-3)


def test_log_weighting_turns_linear_at_each_species_own_floor():
    m = Measurement(Chain(), TIMES, MEASURED, weighting="log", floor={"B": 0.5}).sized({})
    assert m.linear_below[:: TIMES.size] == pytest.approx([4e-3, 0.5, 4e-9], rel=1e-9, abs=0)


def test_the_posterior_weighs_each_species_as_the_intervals_do():
    pytest.importorskip("blackjax")
    found = fit(Chain(), TIMES, MEASURED, RANGES, noise={"A": 0.2})
    posterior = sample_posterior(found, chains=2)
    for name, estimate in found.parameters.items():
        low, _, high = posterior.quantiles(name)
        assert (low, high) == pytest.approx(estimate.interval, abs=0.08 * (high - low))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"measured": {"a": A}}, "species in `values` 'a'"),
        ({"measured": pd.DataFrame({"t": TIMES, "A": A})}, "species in `values` 't'"),
        ({"measured": MEASURED.T}, "a column for each of A, B, C"),
        ({"measured": {}}, "at least one of A, B, C"),
        ({"measured": {"A": A, "C": C[1:]}}, "For C: A curve needs one value for each time"),
        ({"measured": {"A": A, "C": 0 * C}}, "noise of C cannot be estimated.* all the same"),
        ({"measured": {"A": A, "C": np.where(TIMES > 1.92, C, np.nan)}}, "too few for 2"),
        ({"times": {"A": TIMES}}, "For B: The values have no times"),
        ({"noise": {"D": 1}}, "species in `noise` 'D'"),
        ({"ranges": RANGES | {"gain[D]": (1, 2)}}, r"species in gain\[D\]"),
        ({"surrogate": RISE}, "surrogate gives one solute, but the model gives A, B, C"),
        ({"model": RISE, "measured": {"A": A}}, "one solute, so `values` cannot"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        fit(**{"model": Chain(), "times": TIMES, "measured": MEASURED, "ranges": RANGES} | change)


def test_a_steady_axis_is_no_time():
    x, ranges = 4 * np.random.default_rng(0).permutation(TIMES - 1), {"a": (-5, 5), "b": (0.1, 9)}
    exact = special.expit(1 + 2 * x)
    found = fit(LightOff(), x, exact + 0.002 * NOISE, ranges)
    assert found.values == pytest.approx({"a": 1, "b": 2}, rel=0.01)
    assert plot_fit(found).axes[1].get_xlabel() == "x"
    drift = 0.002 * autoregression(np.random.default_rng(3), 0.8, x.size)  # as the rows were taken
    assert fit(LightOff(), x, exact + drift, ranges).lag_one > 0.5
    assert "the units, the feed," in fit(LightOff(), x, 1 - exact, ranges, starts=1).rejection
    with pytest.raises(InputError, match="against x take no value of time_offset"):
        fit(LightOff(), x, exact, ranges | {"time_offset": (0, 1)})
