"""The grid's part of an interval, on models whose grid error is known."""

from collections.abc import Callable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

from bt_jax import Measurement, SolveError, fit, fit_jointly
from tests.inverse.formulas import LINE, NOISE, RANGES, RISE, TIMES, Formula, rise

WIDE = {"a": (-5, 5), "b": (-5, 5)}
MEASURED = 1 + 2 * TIMES + 0.01 * NOISE


class Gridded(Formula):
    errors: Callable = eqx.field(static=True, default=None)

    def grid_errors(self, parameters, times):
        return np.array(self.errors(times, **parameters))

    def in_si(self, parameters):
        return {"triple": 3 * parameters["b"], "product": parameters["a"] * parameters["b"]}


SLOPED = Gridded(LINE.formula, errors=lambda t, a, b: [0.3 * t, 0.1 - 0.4 * t])


def test_causes_combine_in_quadrature_and_add_to_the_noise():
    found, plain = (fit(SLOPED, TIMES, MEASURED, WIDE, grid_error=on) for on in (True, False))
    for name, error in {"a": 0.1, "b": 0.5}.items():
        estimate, (low, high) = found.parameters[name], plain.parameters[name].interval
        assert estimate.grid_error == pytest.approx(error)
        assert estimate.noise_interval == (low, high)
        assert estimate.interval == pytest.approx((low - error, high + error))
    assert "; noise 1.99" in str(found.parameters["b"])
    assert "grid ± 0.5)" in str(found.parameters["b"])
    assert plain.parameters["b"].grid_error is None
    assert "leave out any error of the grid" in plain.notes[0]

    (a, b), (triple, product) = (
        found.parameters.values(),
        map(found.derived.get, ("triple", "product")),
    )
    assert triple.interval == pytest.approx(3 * np.array(b.interval))
    assert triple.grid_error == pytest.approx(1.5)
    error = np.hypot(0.3 * a.value, 0.1 * b.value - 0.4 * a.value)
    assert product.grid_error == pytest.approx(error)
    assert product.interval == pytest.approx(
        product.noise_interval * np.exp(np.array([-1, 1]) * error / product.value)
    )


def test_gain_offset_and_weighting_leave_the_error_of_a_joint_fit_as_it_is():
    """The grid acts as a change of 10 % in b, whatever the instrument makes of the curve."""
    model = Gridded(RISE.formula, errors=lambda t, a, b: [0.1 * a * b * t * np.exp(-b * t)])
    curves = [
        Measurement(
            model,
            TIMES,
            gain * rise(1, 3, np.maximum(TIMES - late, 0)),
            fixed={"gain": gain, "time_offset": late},
            noise=noise,
            weighting=weighting,
        )
        for gain, late, noise, weighting in [(5, 0.22, 0.01, "linear"), (0.2, 0.01, 0.003, "log")]
    ]
    a, b = fit_jointly(curves, RANGES).parameters.values()
    assert (a.grid_error, b.grid_error) == pytest.approx((0, 0.3), abs=1e-4)
    assert b.interval == pytest.approx(b.noise_interval * np.exp([-0.1, 0.1]), rel=1e-4)


def test_the_full_model_is_asked_once_although_a_surrogate_is_confirmed():
    asked, tasks = [], set()
    model = Gridded(LINE.formula, errors=lambda t, a, b: asked.append(b) or [0.3 * t])
    found = fit(model, TIMES, MEASURED, WIDE, surrogate=LINE, progress=lambda t, *_: tasks.add(t))
    assert found.surrogate == "confirmed"
    assert asked == [found.values["b"]]
    assert found.parameters["b"].grid_error == pytest.approx(0.3)
    assert "Estimating the grid's error" in tasks


def test_an_interval_that_the_grid_carries_out_of_the_range_says_so():
    found = fit(SLOPED, TIMES, MEASURED, WIDE | {"b": (-5, 2.25)})
    b = found.parameters["b"]
    assert b.identifiable
    assert (b.interval[1], b.cut) == (2.25, (False, True))
    assert "to 2.25 or more (the range's end)" in str(b)
    assert "to 6.75 or more" in str(found.derived["triple"])

    b = fit(SLOPED, TIMES, MEASURED, WIDE | {"b": (1.9, 2.001)}).parameters["b"]
    assert b.bounded == (True, False)
    assert "anywhere from 1.9 to 2.001 with the grid's error (without it, only above 1.99" in str(b)


@pytest.mark.parametrize(("bound", "described"), [(1.0, True), (0.2, False)])
def test_a_misfit_within_the_grids_error_is_no_rejection(bound, described):
    model = Gridded(LINE.formula, errors=lambda t, a, b: [bound * t**2])
    measured = MEASURED - 0.9 * TIMES**2
    found = fit(model, TIMES, measured, WIDE)
    assert (found.rejection is None) == described
    assert found.parameters["b"].interval[0] < 2 < found.parameters["b"].interval[1]
    assert fit(model, TIMES, measured, WIDE, grid_error=False).rejection


def diverge(t, a, b):
    raise SolveError("No convergence.")


@pytest.mark.parametrize("errors", [diverge, lambda t, a, b: [t * jnp.nan]])
def test_a_failure_on_the_other_grid_keeps_the_fit_and_says_what_is_missing(errors):
    found = fit(Gridded(LINE.formula, errors=errors), TIMES, MEASURED, WIDE)
    assert found.parameters["b"].identifiable
    assert found.parameters["b"].grid_error is None
    assert "leave out the grid's error" in found.notes[0]
