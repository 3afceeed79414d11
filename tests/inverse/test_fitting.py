from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from bt_jax.core.errors import InputError, SolveError
from bt_jax.core.model import Model
from bt_jax.core.parameters import Limits
from bt_jax.core.solution import Solution
from bt_jax.inverse import Measurement, fit, fit_jointly, sample_posterior
from bt_jax.plot.fit import plot_corner


class Formula(Model):
    """A curve in closed form, of the parameters a and b."""

    formula: Callable = eqx.field(static=True)
    parameters: dict = eqx.field(default_factory=dict)
    limits = property(lambda self: {"a": Limits(low=-np.inf), "b": Limits(low=-np.inf)})
    identity = property(lambda self: {})

    def evaluate(self, parameters, times):
        return Solution(self.formula(times, **parameters), jnp.array(0), jnp.array(0.0))


LINE = Formula(lambda t, a, b: a + b * t)
RISE = Formula(lambda t, a, b: a * (1 - jnp.exp(-b * t)))
WAVE = Formula(lambda t, a, b: a * jnp.sin(b * t))
TIMES = np.linspace(0.05, 2, 40)
NOISE = np.random.default_rng(1).normal(size=TIMES.size)
RANGES = {"a": (0.1, 20), "b": (0.01, 50)}


def rise(a, b, times=TIMES):
    return a * (1 - np.exp(-b * times))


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
    assert "residuals are alike" in fit(WAVE, TIMES, measured, ranges, start, starts=1).notes[0]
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
