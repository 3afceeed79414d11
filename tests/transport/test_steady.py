"""Steady states, against closed forms and against the end of a curve."""

import jax
import numpy as np
import pytest

from bt_jax import (
    ColumnModel,
    Flow,
    Medium,
    PoreModel,
    SteadyModel,
    fit,
    solve_flow,
    steady,
)


def danckwerts(Pe, passes):
    """The outlet of a closed column, whose rate constant times its passage is `passes`."""
    q = np.sqrt(1 + 4 * passes / Pe)
    return 4 * q * np.exp(Pe * (1 - q) / 2) / ((1 + q) ** 2 - (1 - q) ** 2 * np.exp(-Pe * q))


def test_a_coating_has_thieles_effectiveness_at_any_conversion():
    phases = np.zeros((4, 5, 1), np.uint8)
    phases[:, 1:] = 2
    along = np.zeros((5, 5, 1))
    along[:, 0] = 1
    flow = Flow.from_velocities(
        Medium(phases, 0.25), (along, np.zeros((4, 6, 1)), np.zeros((4, 5, 2)))
    )
    stated = {
        "velocity": 0.01,
        "diffusivity": 1e3,
        "washcoat_diffusivity": 1e-5,
        "rate_constant": 1,
    }
    moduli = np.array([0.3, 3, 30])
    found = steady(PoreModel(flow, stated), {"rate_constant": 0.01 * moduli**2})
    np.testing.assert_allclose(found.effectiveness[:, 0], np.tanh(moduli) / moduli, rtol=0.01)
    uptake = 0.8 * moduli * np.tanh(moduli)  # over the flow, in a stirred tank
    np.testing.assert_allclose(found.conversion, uptake / (1 + uptake), rtol=0.01)
    assert found.saturated is None


def test_a_porous_plug_has_danckwerts_conversion_and_its_derivative():
    flow = solve_flow(Medium(np.full((32, 2, 1), 2), 1 / 32), permeabilities={"washcoat": 1e-6})
    stated = {"velocity": 2.0, "diffusivity": 1.0, "washcoat_diffusivity": 0.4, "k": 3.0}
    model = PoreModel(
        flow, stated | {"rate_constant": "k * exp(1 - 500 / temperature)", "temperature": 500}
    )
    assert model.pressure_drop({}, 1e-3) == pytest.approx(1e-3 * 2 / 1e-6, rel=1e-6)
    light_off, temperatures = SteadyModel(model, "temperature"), np.array([700.0, 300, 500])

    def exact(k):
        return 1 - danckwerts(5, k * np.exp(1 - 500 / temperatures) / 2)

    found, slope = jax.jit(
        lambda k: jax.jvp(lambda x: light_off({"k": x}, temperatures), (k,), (1.0,))
    )(3.0)
    np.testing.assert_allclose(found, exact(3), rtol=2e-3)
    np.testing.assert_allclose(slope, (exact(3.001) - exact(2.999)) / 0.002, rtol=5e-3)


def test_a_columns_activation_energy_comes_back_from_conversions():
    rate = {
        "decay": "k * exp(-E / R * (1 / temperature - 1 / 500))",
        "k": 1,
        "E": 5e4,
        "temperature": 500,
    }
    column = ColumnModel(1, {"velocity": 1, "dispersion": 0.1} | rate, end="closed")
    temperatures = np.linspace(420, 560, 8)
    measured = 1 - danckwerts(10, 2 * np.exp(-9e4 / 8.314462618 * (1 / temperatures - 1 / 500)))
    found = fit(
        SteadyModel(column, "temperature"), temperatures, measured, {"k": (0.1, 9), "E": (1e4, 2e5)}
    )
    assert [found.parameters[name].value for name in ("k", "E")] == pytest.approx(
        [2, 9e4], rel=1e-5
    )
