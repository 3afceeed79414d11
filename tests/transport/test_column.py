import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import erfc, erfcx
from scipy.stats import ncx2

from bt_jax.core.errors import InputError, SolveError
from bt_jax.core.feed import Feed
from bt_jax.transport.column import ColumnModel
from tests.checks import assert_lowers_for_cuda, central_difference, relative_error

PECLETS = [0.1, 3, 100, 5000]
TIMES = np.sort(np.r_[np.geomspace(1e-3, 300, 40), np.linspace(0.9, 1.1, 20)])


def two_region(t, pe, beta, omega, decay, concentration):
    """In the time domain: the time spent moving, and Goldstein's J for the time spent at rest."""

    def density(tau):
        gauss = np.exp(-pe * (1 - tau) ** 2 / (4 * tau) - decay * tau)
        if concentration == "flux":
            moving = np.sqrt(pe / (4 * np.pi * tau**3))
        else:
            moving = np.sqrt(pe / (np.pi * tau)) - pe / 2 * erfcx((1 + tau) * np.sqrt(pe / tau) / 2)
        return (
            gauss * moving * ncx2.sf(2 * omega * tau, 2, 2 * omega * (t - beta * tau) / (1 - beta))
        )

    breaks = [x for x in (0.01, 0.1, 0.85, 1, 1.15, 3) if x < t / beta]
    return quad(density, 0, t / beta, points=breaks or None, epsabs=1e-10, limit=200)[0]


@pytest.mark.parametrize("pe", PECLETS)
def test_equilibrium_meets_the_closed_forms(pe):
    behind, ahead = (np.sqrt(pe / TIMES) * (1 + sign * TIMES) / 2 for sign in (-1, 1))
    gauss = np.exp(-(behind**2))
    flux = (erfc(behind) + gauss * erfcx(ahead)) / 2
    resident = erfc(behind) / 2 + gauss * (
        np.sqrt(pe * TIMES / np.pi) - (1 + pe + pe * TIMES) * erfcx(ahead) / 2
    )
    for concentration, exact in {"flux": flux, "resident": resident}.items():
        model = ColumnModel(30, {"velocity": 5, "retardation": 2}, concentration=concentration)
        np.testing.assert_allclose(
            model({"dispersion": 150 / pe}, 12 * TIMES), exact, rtol=0, atol=1e-8
        )


@pytest.mark.parametrize("pe", PECLETS)
@pytest.mark.parametrize(
    ("beta", "omega", "decay", "concentration"),
    [(0.3, 0.5, 0.0, "flux"), (0.9, 40, 0.7, "resident"), (0.05, 0.02, 0.1, "flux")],
)
def test_two_regions_meet_a_quadrature_in_time(pe, beta, omega, decay, concentration):
    model = ColumnModel(1, {"velocity": 1}, model="two-region", concentration=concentration)
    times = np.array([0.98 * beta, 1.02 * beta, 0.99, 4])
    curve = model({"dispersion": 1 / pe, "beta": beta, "omega": omega, "decay": decay}, times)
    exact = [two_region(t, pe, beta, omega, decay, concentration) for t in times]
    np.testing.assert_allclose(curve, exact, rtol=0, atol=1e-8)


def test_feeds_follow_from_the_step():
    def curve(feed, times):
        return ColumnModel(1, {"velocity": 1, "dispersion": 0.02, "decay": 0.3}, feed=feed)(
            {}, times
        )

    def step(times):
        return curve(None, np.maximum(times, 0))

    np.testing.assert_allclose(
        curve(Feed.pulse(0.2), TIMES), step(TIMES) - step(TIMES - 0.2), atol=1e-9
    )
    steady = np.exp((1 - np.sqrt(1 + 4 * 0.02 * 0.3)) / 0.04)
    np.testing.assert_allclose(curve(Feed.washout(), TIMES), steady - step(TIMES), atol=1e-9)
    nodes, weights = np.polynomial.legendre.leggauss(20)
    ramp = sum(w / 2 * step(TIMES - 0.75 - x / 4) for x, w in zip(nodes, weights, strict=True))
    np.testing.assert_allclose(curve(Feed.table([0.5, 1], [0, 1]), TIMES), ramp, atol=1e-7)


def test_derivatives_meet_central_differences():
    model = ColumnModel(1, model="two-region", feed=Feed.pulse(0.5))

    def curve(x):
        return model(dict(zip(model.limits, x, strict=True)), np.linspace(0, 3, 7))

    x, direction = np.array([1, 0.05, 1.2, 0.1, 0.7, 2]), np.array([1, 0.1, -1, 1, 0.5, 2])
    expected = central_difference(curve, x, direction)
    assert relative_error(jax.jacfwd(curve)(x) @ direction, expected) < 1e-5
    assert relative_error(jax.jacrev(curve)(x) @ direction, expected) < 1e-5
    assert_lowers_for_cuda(curve, x)


def test_a_front_too_sharp_to_resolve_is_an_error():
    with pytest.raises(SolveError, match="did not converge"):
        ColumnModel(1, {"velocity": 1})({"dispersion": 1e-6}, TIMES)


def test_the_equilibrium_model_has_no_beta():
    with pytest.raises(InputError, match="equilibrium model 'beta'"):
        ColumnModel(1, {"beta": 0.5})


@pytest.mark.parametrize("ramp", [1e-4, 1e-3, 1e4])
def test_a_pulse_with_short_ramps_meets_the_closed_form(ramp):
    day, v, d, length = 86400.0, 1e-6, 1e-8, 0.3
    times = np.linspace(0.5, 12, 47) * day

    def step(t):
        t = np.maximum(t, 1e-9)
        behind, ahead = ((length + sign * v * t) / np.sqrt(4 * d * t) for sign in (-1, 1))
        return (erfc(behind) + np.exp(-(behind**2)) * erfcx(ahead)) / 2

    nodes, weights = np.polynomial.legendre.leggauss(12)
    lags = times[:, None] - ramp * (nodes + 1) / 2
    feed = Feed.table([0, ramp, day, day + ramp], [0, 1, 1, 0])
    found = ColumnModel(length, {"velocity": v, "dispersion": d}, feed=feed).solve({}, times)
    error = relative_error(found.curve, (step(lags) - step(lags - day)) @ weights / 2)
    assert error < found.error < 1e-8


def test_a_gradient_at_very_many_times_needs_little_memory():
    model, times = ColumnModel(1, {"dispersion": 0.1}, feed=Feed.pulse(1)), np.linspace(0, 3, 10**5)
    slope = jax.jit(jax.grad(lambda v: model({"velocity": v}, times).sum()))
    assert slope.lower(1.0).compile().memory_analysis().temp_size_in_bytes < 1e8


def test_a_value_outside_its_limits_is_named_when_the_column_is_built():
    with pytest.raises(InputError, match=r"velocity = -1 is outside"):
        ColumnModel(1, {"velocity": -1, "dispersion": 1})
