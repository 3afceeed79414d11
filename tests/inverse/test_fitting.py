from datetime import timedelta

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

from bt_jax import ColumnModel
from bt_jax.core.errors import InputError, SolveError
from bt_jax.inverse import Measurement, fit, fit_jointly, sample_posterior
from bt_jax.plot.fit import plot_corner
from tests.inverse.formulas import LINE, NOISE, RANGES, RISE, TIMES, Formula, rise

WAVE = Formula(lambda t, a, b: a * jnp.sin(b * t))


@pytest.mark.parametrize("noise", [1e-4, 0.2])
def test_a_line_has_the_textbook_errors_and_intervals(noise):
    measured = 1 + 2 * TIMES + noise * NOISE
    found = fit(LINE, TIMES, measured, {"a": (-5, 5), "b": (0.1, 10)})
    exact = stats.linregress(TIMES, measured)
    lines = (exact.intercept, exact.intercept_stderr), (exact.slope, exact.stderr)
    for estimate, (value, error) in zip(found.parameters.values(), lines, strict=True):
        assert estimate.identifiable
        assert estimate.value == pytest.approx(value, abs=0.02 * error)
        assert estimate.standard_error == pytest.approx(error, rel=1e-3)
        interval = stats.t.interval(0.95, 38, value, error)
        assert estimate.interval == pytest.approx(interval, abs=0.04 * error)
    assert found.correlation[0, 1] == pytest.approx(-TIMES.mean() / np.sqrt(np.mean(TIMES**2)))
    assert not found.notes


def test_a_skewed_interval_ends_where_the_refitted_cost_has_risen_enough():
    measured = rise(1, 1) + 0.08 * NOISE
    found = fit(RISE, TIMES, measured, RANGES)
    a = found.parameters["a"]
    assert a.interval[1] - a.value > 1.4 * (a.value - a.interval[0])
    for end in a.interval:
        refit = optimize.minimize_scalar(
            lambda b, a: np.sum((rise(a, b) - measured) ** 2), bounds=(0.01, 10), args=(end,)
        )
        rise_in_cost = (refit.fun - found.sum_of_squares) / found.noise**2
        assert rise_in_cost == pytest.approx(stats.f.ppf(0.95, 1, 38), rel=0.03)


def test_data_without_noise_give_the_truth_in_few_calls():
    found = fit(RISE, TIMES, rise(0.7, 3), RANGES)
    assert found.values == pytest.approx({"a": 0.7, "b": 3}, rel=1e-5)
    assert found.evaluations <= 12


def test_a_rise_too_fast_to_see_gives_only_a_lower_limit():
    found = fit(RISE, TIMES, rise(1, 400) + 0.02 * NOISE, RANGES | {"b": (1, 1000)})
    a, b = found.parameters.values()
    assert a.identifiable
    assert b.bounded == (True, False)
    assert b.interval[1] == 1000
    assert str(b).startswith("not identifiable, only above")


def test_parameters_that_only_act_together_are_not_identifiable():
    product = Formula(lambda t, a, b: a * b * t)
    found = fit(product, TIMES, TIMES + 0.01 * NOISE, RANGES)
    assert not any(estimate.identifiable for estimate in found.parameters.values())


def test_a_best_fit_beyond_the_range_stops_at_its_end_and_says_so():
    b = fit(RISE, TIMES, rise(1, 3) + 0.01 * NOISE, RANGES | {"b": (0.1, 2)}).parameters["b"]
    assert b.value == pytest.approx(2, rel=1e-3)
    assert not b.identifiable


def test_more_starts_escape_a_local_minimum():
    measured, start = np.sin(9 * TIMES) + 0.05 * NOISE, {"a": 1, "b": 1}
    ranges = {"a": (0.5, 2), "b": (0.5, 12)}
    assert "does not describe" in fit(WAVE, TIMES, measured, ranges, start, starts=1).notes[0]
    assert fit(WAVE, TIMES, measured, ranges, start).values["b"] == pytest.approx(9, rel=0.01)


def test_a_second_minimum_that_fits_as_well_is_named():
    ranges = {"a": (-2, 2), "b": (-3, 3)}
    found = fit(WAVE, TIMES, np.sin(2 * TIMES) + 0.05 * NOISE, ranges, starts=8)
    assert "Another minimum" in found.notes[0]


def test_known_noise_sets_the_errors_and_is_checked():
    found = fit(LINE, TIMES, 1 + 2 * TIMES + 0.1 * NOISE, RANGES, noise=0.01)
    expected = 0.01 / np.sqrt(TIMES.size * TIMES.var())
    assert found.parameters["b"].standard_error == pytest.approx(expected)
    assert "times the stated noise" in found.notes[0]
    estimated = fit(LINE, TIMES, 1 + 2 * TIMES + 0.1 * NOISE, RANGES).parameters["b"]
    assert found.parameters["b"].interval == pytest.approx(estimated.interval, rel=1e-3)


def test_log_weighting_is_regression_on_logarithms():
    measured = 2 * np.exp(-6 * TIMES + 0.1 * NOISE)
    tail = Formula(lambda t, a, b: a * jnp.exp(-b * t))
    b = fit(tail, TIMES, measured, RANGES, weighting="log", floor=1e-9).parameters["b"]
    exact = stats.linregress(TIMES, np.log(measured))
    assert (b.value, b.standard_error) == pytest.approx((-exact.slope, exact.stderr), rel=1e-3)


def test_curves_share_parameters_but_not_corrections():
    curves = [
        Measurement(
            RISE, TIMES, base + gain * rise(a, 3, np.maximum(TIMES - late, 0)), fixed={"a": a}
        )
        for a, base, gain, late in [(1, -0.05, 1.1, 0.22), (2, 0.02, 0.9, 0.13)]
    ]
    ranges = {"b": (0.1, 50), "baseline": (-1, 1), "gain": (0.5, 2), "time_offset": (-0.5, 0.5)}
    expected = [3, -0.05, 0.02, 1.1, 0.9, 0.22, 0.13]
    found = fit_jointly(curves, ranges).values
    assert list(found.values()) == pytest.approx(expected, rel=1e-4)
    assert list(found)[1:3] == ["baseline[1]", "baseline[2]"]


def test_runs_of_one_shape_share_a_compiled_program():
    traces = []
    model = Formula(lambda t, a, b: traces.append(t) or RISE.formula(t, a, b))
    runs = [Measurement(model, TIMES, rise(a, 3), fixed={"a": a}, name=f"{a}") for a in (1, 2, 3)]
    assert fit_jointly(runs, {"b": (1, 9)}).values["b"] == pytest.approx(3)
    assert len(traces) == 1


@pytest.mark.parametrize(("bias", "verdict"), [(1e-6, "confirmed"), (0.3, "corrected")])
def test_the_full_model_checks_a_surrogate(bias, verdict):
    """The coarse surrogate fits perfectly, at the wrong b."""
    surrogate = Formula(lambda t, a, b: RISE.formula(t, a, b * (1 + bias)))
    measured = rise(1, 3) + 0.01 * NOISE
    found = fit(RISE, TIMES, measured, RANGES, surrogate=surrogate)
    assert found.surrogate == verdict
    assert found.values == pytest.approx(fit(RISE, TIMES, measured, RANGES).values, rel=1e-3)
    assert (found.evaluations == 1) == (verdict == "confirmed")


def test_a_model_that_fails_is_stepped_around_or_reported():
    fragile = Formula(lambda t, a, b: RISE.formula(t, a, b) * jnp.where(b < 4, 1, jnp.nan))
    found = fit(fragile, TIMES, rise(1, 3) + 0.01 * NOISE, RANGES, {"b": 20})
    assert found.values["b"] == pytest.approx(3, rel=0.05)
    with pytest.raises(SolveError, match="did not converge"):
        fit(fragile, TIMES, rise(1, 3), RANGES | {"b": (5, 9)})


class Solvers(Formula):
    """A curve with a second solver, which never fails."""

    second: Formula = eqx.field(default_factory=lambda: RISE)

    def alternatives(self, parameters):
        return [self, self.second]


@pytest.mark.parametrize(
    "first",
    [
        lambda t, a, b: RISE.formula(t, a, b) * jnp.where(b < 1, 1, jnp.nan),
        lambda t, a, b: RISE.formula(t, a, b) + 0 * jnp.sqrt(jnp.maximum(1 - b, 0)),
    ],
    ids=["curve", "slope"],
)
def test_a_solver_that_fails_gives_way_to_the_next(first):
    measured, start = rise(1, 3) + 0.01 * NOISE, {"b": 0.5}
    found = fit(Solvers(first), TIMES, measured, RANGES, start)
    expected = fit(RISE, TIMES, measured, RANGES, start)
    assert found.parameters["b"].interval == pytest.approx(expected.parameters["b"].interval)
    assert expected.evaluations < found.evaluations < 2 * expected.evaluations


@pytest.mark.parametrize("high", [1e-6, 1.0, 1e20])
@pytest.mark.parametrize("start", [0.0, 0.5])
def test_a_range_from_zero_works_at_any_scale(high, start):
    column = ColumnModel(0.1, {"velocity": 5e-8, "dispersion": 2e-10})
    times = np.linspace(1e5, 6e6, 40)
    measured = column({"decay": 2e-7}, times) + 0.003 * NOISE
    expected = fit(column, times, measured, {"decay": (1e-7, 4e-7)}).parameters["decay"]
    found = fit(column, times, measured, {"decay": (0, high)}, {"decay": start * high})
    assert expected.interval[0] < 2e-7 < expected.interval[1] < 2.05e-7
    assert found.parameters["decay"].identifiable
    assert found.parameters["decay"].interval == pytest.approx(expected.interval, rel=2e-4)
    assert found.evaluations < 20


def test_readings_that_are_all_zero_give_a_range_from_zero_its_scale_too():
    found = fit(LINE, TIMES, 0 * TIMES, {"a": (0, 5), "b": (0, 1e9)})
    assert found.rms_residual < 1e-6
    assert found.rejection is None


def test_two_ranges_from_zero_are_found_although_each_hides_the_other():
    measured = rise(1, 3) + 0.01 * NOISE
    found = fit(RISE, TIMES, measured, {"a": (0, 1e9), "b": (0, 1e12)})
    for name, expected in fit(RISE, TIMES, measured, RANGES).parameters.items():
        assert found.parameters[name].interval == pytest.approx(expected.interval, rel=1e-3)


@pytest.mark.parametrize(
    "times",
    [
        pd.to_timedelta(TIMES, "s"),
        pd.Series(pd.to_timedelta(TIMES, "s")),
        np.round(1000 * TIMES).astype("timedelta64[ms]"),
        [timedelta(seconds=t) for t in TIMES],
        np.ma.array(TIMES, mask=False),
    ],
)
def test_durations_are_read_as_seconds(times):
    assert Measurement(RISE, times, TIMES).times == pytest.approx(TIMES)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ranges": RANGES | {"A": (0, 1)}}, "Did you mean 'a'"),
        ({"ranges": RANGES | {"a": (2, 1)}}, r"must be \[low, high\]"),
        ({"ranges": {"a": (1, 2)}}, "Give a value for b"),
        ({"start": {"a": 100}}, "outside"),
        ({"measured": TIMES[1:]}, "one value for each time"),
        ({"measured": TIMES * np.nan}, "NaN"),
        ({"times": [1, 2], "measured": [1, 2]}, "more points"),
        ({"noise": 0}, "positive"),
        ({"measured": np.ma.masked_greater(TIMES, 1)}, "`values` are masked"),
        ({"times": np.ma.masked_greater(TIMES, 1)}, "`times` are masked"),
        ({"times": pd.to_datetime(TIMES, unit="s")}, "subtract the feed's start"),
        ({"times": pd.to_datetime(TIMES, unit="s", utc=True)}, "subtract the feed's start"),
        ({"times": np.arange(40).astype("timedelta64[M]")}, "numbers of seconds"),
        ({"measured": pd.to_timedelta(TIMES, "s")}, "`values` must hold plain numbers"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        fit(**{"model": RISE, "times": TIMES, "measured": TIMES, "ranges": RANGES} | change)


def test_the_posterior_of_a_line_is_students_t():
    pytest.importorskip("blackjax")
    measured = 1 + 2 * TIMES + 0.2 * NOISE
    posterior = sample_posterior(fit(LINE, TIMES, measured, {"a": (-5, 5), "b": (-1, 3)}))
    exact = stats.linregress(TIMES, measured)
    expected = stats.t.ppf([0.025, 0.5, 0.975], 38, exact.slope, exact.stderr)
    assert posterior.converged
    assert posterior.quantiles("b") == pytest.approx(expected, abs=0.25 * exact.stderr)
    assert sum(ax.get_visible() for ax in plot_corner(posterior).axes) == 3
