import numpy as np
import pytest

from bt_jax import (
    InputError,
    Measurement,
    Medium,
    PoreModel,
    fit,
    fit_jointly,
    solve_flow,
    train_on_curves,
)

TIMES = np.linspace(0.1, 3, 30)
NOISE = 1e-3 * np.random.default_rng(0).normal(size=TIMES.size)
RANGES = {"Da": (5.0, 80.0), "Pe": (1.0, 10.0)}
TRUTH = {"Da": 20.0, "Pe": 3.0}


def slit():
    """The flow through a slit with a coated wall, 2 m long."""
    image = np.zeros((8, 4, 1), np.uint8)
    image[:, 3] = 2
    return solve_flow(Medium(image, voxel_size=0.25))


@pytest.fixture(scope="module")
def model():
    return PoreModel(slit(), {"velocity": 2.0, "Da": 10.0, "Pe": 1.5, "washcoat_diffusivity": 0.1})


def test_the_solver_gives_back_da_pe_and_a_time_offset_and_their_si_values(model):
    measured = model(TRUTH, TIMES - 0.05) + NOISE
    found = fit(model, TIMES, measured, RANGES | {"time_offset": (-0.2, 0.2)})
    estimates = found.parameters | found.derived
    truth = TRUTH | {"time_offset": 0.05, "diffusivity": 4 / 3, "rate_constant": 20 / 3}
    for name, value in truth.items():
        assert abs(estimates[name].value - value) < 3 * estimates[name].standard_error < value / 5
    assert estimates["diffusivity"].interval == pytest.approx(
        [4 / pe for pe in estimates["Pe"].interval[::-1]]
    )


def test_a_surrogate_serves_its_own_case_only(model):
    da, pe = np.meshgrid(np.geomspace(5, 80, 9), np.geomspace(1, 10, 9))
    points = {"Da": da.ravel(), "Pe": pe.ravel()}
    curves = model.curves(points, TIMES)
    surrogate = train_on_curves(points, TIMES, curves, "gp", parameters=model.parameters)
    measured = model({"Da": 20.0}, TIMES) + 5 * NOISE
    found = fit(model, TIMES, measured, {"Da": (5, 80)}, surrogate=surrogate)
    assert found.surrogate == "confirmed"
    assert abs(found.values["Da"] - 20) < 3 * found.parameters["Da"].standard_error
    with pytest.raises(InputError, match=r"Da = 200 is outside .*80"):
        fit(model, TIMES, measured, {"Da": (5, 200)}, surrogate=surrogate)


def test_runs_at_two_flow_rates_share_a_diffusivity_and_a_rate_constant(model):
    """The data are made from Pe and Da, which differ between the runs, and fitted in SI units."""
    runs = {2.0: model({"Da": 20.0, "Pe": 3.0}, TIMES) + NOISE}
    runs[4.0] = model({"Da": 20.0, "Pe": 6.0, "velocity": 4.0}, TIMES) - NOISE[::-1]
    stated = {"velocity": 2.0, "diffusivity": 1.0, "rate_constant": 3.0}
    in_si = PoreModel(slit(), stated | {"washcoat_diffusivity": 0.1})
    found = fit_jointly(
        [Measurement(in_si, TIMES, curve, fixed={"velocity": u}) for u, curve in runs.items()],
        {"diffusivity": (0.5, 4), "rate_constant": (1, 30)},
        grid_error=False,
    )
    for name, value in {"diffusivity": 4 / 3, "rate_constant": 20 / 3}.items():
        estimate = found.parameters[name]
        assert abs(estimate.value - value) < 3 * estimate.standard_error < value / 10
