import jax
import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import expm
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


def collocation(p, length, times, nodes):
    """c and s at the end of a closed two-region column in a washout, by Chebyshev collocation."""
    x = np.cos(np.linspace(np.pi, 0, nodes))
    basis = np.polynomial.chebyshev.chebvander(x, nodes - 1)
    slope = basis[:, :-1] @ np.polynomial.chebyshev.chebder(np.eye(nodes)) @ np.linalg.inv(basis)
    slope, one, inner = slope * 2 / length, np.eye(nodes), np.eye(nodes)[1:-1]
    v, d, exchange = p["velocity"], p["dispersion"], p["omega"] * p["velocity"] / length
    # c at all nodes, from its inner values and the feed.
    c = np.linalg.inv(np.vstack([inner, one[0] - d / v * slope[0], slope[-1]]))[:, :-1]
    moving = inner @ (d * slope @ slope - v * slope - (exchange + p["decay"]) * one) @ c
    rates = np.block(
        [
            [np.c_[moving, exchange * inner] / p["beta"]],
            [np.zeros(2 * nodes - 1)],
            [np.c_[exchange * c, -(exchange + p["immobile_decay"]) * one] / (1 - p["beta"])],
        ]
    )
    fed = np.eye(2 * nodes - 1)[nodes - 2]
    step = [expm(rates * t / p["retardation"]) @ fed for t in (*times, 100)]
    states = step[-1] - np.array(step[:-1])
    return states[:, : nodes - 1] @ c[-1], states[:, -1]


@pytest.mark.parametrize("pe", [1e-3, 1, 30])
def test_a_closed_column_with_both_decays_meets_a_collocation(pe):
    p = {"velocity": 2, "dispersion": 6 / pe, "retardation": 1.5, "beta": 0.6, "omega": 0.8}
    p, times = p | {"decay": 0.2, "immobile_decay": 0.3}, np.array([0.3, 1.5, 2.5, 8])
    c, s = collocation(p, 3, times, nodes=40 if pe > 1 else 14)
    for concentration, exact in {"flux": c, "total": 0.9 * c + 0.6 * s}.items():
        options = {"concentration": concentration, "end": "closed", "feed": Feed.washout()}
        found = ColumnModel(3, p, model="two-region", **options)({}, times)
        np.testing.assert_allclose(found, exact, rtol=0, atol=1e-7)


def test_a_closed_column_lies_between_a_stirred_tank_and_an_open_column():
    closed = ColumnModel(1, {"velocity": 1, "decay": 0.5}, end="closed")
    tank = -np.expm1(-1.5 * TIMES) / 1.5
    np.testing.assert_allclose(closed({"dispersion": 1e12}, TIMES), tank, rtol=0, atol=1e-8)
    endless = ColumnModel(1, closed.parameters)
    gap = closed({"dispersion": 1e-4}, TIMES) - endless({"dispersion": 1e-4}, TIMES)
    assert 0 < abs(gap).max() < 1e-4
    assert closed.identity == endless.identity | {"end": "closed"} != endless.identity


def test_a_column_states_no_immobile_decay_unless_it_has_one():
    """Stored surrogates and sweeps are matched by these."""
    stated = {"velocity": 1, "dispersion": 1, "beta": 0.5, "omega": 1, "retardation": 1, "decay": 0}
    column = ColumnModel(1, stated, model="two-region")
    assert column.parameters == column.admit({}, [1.0])[0] == stated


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
    model = ColumnModel(1, model="two-region", end="closed", feed=Feed.pulse(0.5))

    def curve(x):
        return model(dict(zip(model.limits, x, strict=True)), np.linspace(0, 3, 7))

    x = np.array([1, 0.2, 1.2, 0.1, 0.7, 2, 0.3])
    direction = np.array([1, 0.1, -1, 1, 0.5, 2, 1])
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
