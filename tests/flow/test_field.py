import numpy as np
import pytest

from bt_jax.core.errors import InputError
from bt_jax.flow import Flow, solve_flow
from bt_jax.flow.field import divergence
from bt_jax.medium import Medium, sphere_packing


@pytest.fixture(scope="module")
def flow():
    packing = sphere_packing((7, 11, 13), voxel_size=1.0, diameter=3, porosity=0.6, seed=1)
    return solve_flow(Medium(np.moveaxis(packing.phases, 0, 1), 1.0, axis=1))


def test_rounded_velocities_in_any_unit_come_back_scaled_and_conservative(flow):
    rounded = [(3e-7 * part).astype(np.float32) for part in flow.velocities]
    own = Flow.from_velocities(flow.medium, rounded)
    assert np.abs(divergence(own.velocities)).max() < 1e-13
    assert np.isnan(own.permeability)
    for found, expected in zip(own.velocities, flow.velocities, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def fastest_face_times(factor):
    def spoil(parts):
        parts[1].flat[parts[1].argmax()] *= factor
        return parts

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda parts: [part[:11, :7, :13] for part in parts], "on each voxel face"),
        (lambda parts: parts[:2], "one array for each axis"),
        (fastest_face_times(np.nan), "NaN"),
        (fastest_face_times(1.001), "not divergence-free"),
        (lambda parts: [parts[0], parts[1] + 1, parts[2]], "closed faces"),
        (lambda parts: [-part for part in parts], "no net flow"),
        (lambda parts: [0 * part for part in parts], "no net flow"),
    ],
)
def test_unusable_velocities_are_an_error(flow, spoil, message):
    with pytest.raises(InputError, match=message):
        Flow.from_velocities(flow.medium, spoil([part.copy() for part in flow.velocities]))
