"""What every trained surrogate must do, on curves that it has not seen."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bt_jax.core.errors import InputError
from bt_jax.io.surrogates import load, save
from bt_jax.plot.training import plot_training
from bt_jax.surrogates import train
from bt_jax.surrogates.regressor import errors
from tests.checks import assert_lowers_for_cuda, central_difference, relative_error
from tests.surrogates.column import RANGES, TIMES, FiniteColumn, uniform_points

MODEL = FiniteColumn()
POINT = {"Da": 0.3, "Pe": 0.2}
BUDGETS = {"gp": 100, "mlp": 600, "cross": 120}
TARGETS = {"gp": 1e-6, "mlp": 2e-5, "cross": 1e-6}


@functools.cache
def trained(method):
    options = {"steps": 500} if method == "mlp" else {}
    return train(MODEL, RANGES, TIMES, method, BUDGETS[method], **options)


@pytest.fixture(params=BUDGETS)
def surrogate(request):
    return trained(request.param)


def test_the_test_model_meets_the_closed_form():
    curve = MODEL({"Da": 5, "Pe": 10}, [0.5, 1, 3])
    np.testing.assert_allclose(curve, [0.09091578, 0.48209805, 0.64863682], atol=1e-8)


def test_meets_its_target_on_unseen_curves_and_corners(surrogate):
    points = uniform_points(RANGES)
    points = {
        "Da": np.append(points["Da"], [0.01, 0.01, 1.1, 1.1]),
        "Pe": np.append(points["Pe"], [0.01, 1.1, 0.01, 1.1]),
    }
    e_l2, e_max = errors(surrogate.curves(points, TIMES), MODEL.curves(points, TIMES))
    assert e_l2 < TARGETS[surrogate.method]
    assert e_max < 5 * TARGETS[surrogate.method]
    assert surrogate.training_curves <= BUDGETS[surrogate.method]
    assert e_l2 / 5 < surrogate.e_l2 < 5 * e_l2


def test_answers_between_its_times_and_from_zero(surrogate):
    points, times = uniform_points(RANGES), np.append(0, np.geomspace(1e-6, 1, 199))
    points["Pe"] = np.geomspace(*RANGES["Pe"], 100)
    on, between = (
        errors(surrogate.curves(points, t), MODEL.curves(points, t)) for t in (TIMES, times)
    )
    assert between[0] < 10 * on[0]


def test_derivatives_match_central_differences(surrogate):
    def curve(x):
        return surrogate({"Da": x[0], "Pe": x[1]}, TIMES)

    points = jnp.array([[0.3, 0.2], [0.9, 0.7]])
    forward = jax.jit(jax.vmap(jax.jacfwd(curve)))(points)
    reverse = jax.jit(jax.vmap(jax.grad(lambda x: curve(x).sum())))(points)
    for x, jacobian, gradient in zip(points, forward, reverse, strict=True):
        for direction in np.eye(2):
            expected = central_difference(curve, x, direction)
            assert relative_error(jacobian @ direction, expected) < 1e-5
            assert relative_error(gradient @ direction, expected.sum()) < 1e-5


def test_a_traced_call_out_of_range_is_nan_in_its_lane_only(surrogate):
    total = jax.value_and_grad(lambda pe: surrogate({"Pe": pe}, TIMES).sum())
    for lanes in jax.jit(jax.vmap(total))(jnp.array([0.01, 1.2, 1.1])):
        assert np.isfinite(lanes).tolist() == [True, False, True]


def test_lowers_for_cuda(surrogate):
    assert_lowers_for_cuda(jax.grad(lambda pe: surrogate({"Pe": pe}, TIMES).sum()), 0.2)


def test_survives_saving(surrogate, tmp_path):
    save(surrogate, tmp_path / "model.npz")
    with pytest.raises(InputError, match="exists"):
        save(surrogate, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded(POINT, TIMES), surrogate(POINT, TIMES))
    for name in ("ranges", "identity", "method", "e_l2", "e_max", "training_curves"):
        assert getattr(loaded, name) == getattr(surrogate, name)


def test_many_curves_equal_single_ones():
    surrogate, pe = trained("cross"), np.linspace(0.01, 1.1, 1500)
    curves = surrogate.curves({"Pe": pe}, TIMES)
    for row in (0, 1100, 1499):
        np.testing.assert_allclose(curves[row], surrogate({"Pe": pe[row]}, TIMES), atol=1e-13)
    with pytest.raises(InputError, match="outside"):
        surrogate.curves({"Pe": pe + 0.1}, TIMES)


@pytest.mark.parametrize(
    ("parameters", "times", "message"),
    [
        ({"Pe": 1.2}, TIMES, r"Pe = 1.2 .*\[0.01, 1.1\]"),
        ({}, [0.5, 1.5], r"time = 1.5 .*\[0, 1\]"),
        ({"R": 2}, TIMES, r"R = 2 .*\[1, 1\]"),
        ({"pe": 0.2}, TIMES, "Did you mean 'Pe'"),
    ],
)
def test_refuses_what_it_was_not_trained_for(parameters, times, message):
    with pytest.raises(InputError, match=message):
        trained("cross")(parameters, times)


def test_has_no_derivative_in_a_held_parameter():
    with pytest.raises(InputError, match="holds R fixed"):
        jax.grad(lambda r: trained("cross")({"R": r}, TIMES).sum())(1.0)


def test_names_what_differs_in_another_case():
    surrogate = trained("cross")
    surrogate.require_case(FiniteColumn(MODEL.parameters | {"Da": 0.1}))
    with pytest.raises(InputError, match="inlet was fixed, and is now flux"):
        surrogate.require_case(FiniteColumn(inlet="flux"))
    with pytest.raises(InputError, match=r"R was 1\.0, and is now 2\.0"):
        surrogate.require_case(FiniteColumn(MODEL.parameters | {"R": 2.0}))


def test_error_bars_cover_unseen_values():
    process, points = trained("gp"), uniform_points(RANGES, 300)
    deviations = jax.vmap(lambda point: process.standard_deviation(point, TIMES))(points)
    misses = np.abs(process.curves(points, TIMES) - MODEL.curves(points, TIMES))
    assert 0.90 <= np.mean(misses < 1.96 * deviations) <= 0.99
    with pytest.raises(InputError, match="Only the method 'gp'"):
        trained("cross").standard_deviation(POINT, TIMES)


def test_the_report_draws_the_worst_curve():
    surrogate = trained("cross")
    true, found = (line.get_ydata() for line in plot_training(surrogate).axes[1].lines)
    assert relative_error(found, true) == pytest.approx(surrogate.e_max)


def test_load_refuses_other_files(tmp_path):
    path = tmp_path / "model.npz"
    save(trained("cross"), path)
    arrays = dict(np.load(path))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(InputError, match="damaged"):
        load(path)
    path.write_text("time,concentration")
    with pytest.raises(InputError, match="not a surrogate"):
        load(path)
    np.savez(path, **arrays | {"header": json.dumps({"format": 99})})
    with pytest.raises(InputError, match="Upgrade"):
        load(path)
