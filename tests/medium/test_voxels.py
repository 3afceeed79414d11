import numpy as np
import pytest

from bt_jax import InputError, Medium, Phase, sphere_packing


def test_a_blocked_medium_names_the_axes_that_are_open():
    phases = np.zeros((8, 8, 8))
    phases[4] = Phase.INERT
    medium = Medium(phases, 1e-6)
    assert medium.connected_porosity == 0
    with pytest.raises(InputError, match=r"No path .* axis 0 .* along axis 1 or 2"):
        _ = medium.flowing


def test_pores_that_touch_along_an_edge_are_not_joined():
    phases = np.ones((4, 4, 4))
    phases[:2, 1, 1] = phases[2:, 2, 1] = Phase.PORE
    with pytest.raises(InputError, match="No axis has one"):
        _ = Medium(phases, 1e-6).flowing


@pytest.mark.parametrize("axis", range(3))
def test_sealed_pores_and_pockets_carry_no_flow(axis):
    phases = np.ones((8, 6, 6))
    phases[:, :2, :2] = Phase.PORE  # a duct of 32 voxels
    phases[3, 4, 4] = Phase.PORE  # sealed
    phases[6:, 4, 4] = Phase.PORE  # open to the outlet only
    phases[:2, 4, 4] = Phase.PORE  # open to the inlet only
    phases[5, 2, 0] = Phase.WASHCOAT  # on the duct
    phases[5, 3, 0] = Phase.PORE  # behind that washcoat
    medium = Medium(np.moveaxis(phases, 0, axis), 1e-6, axis)
    assert medium.porosity == 38 / 288
    assert medium.connected_porosity == 32 / 288
    assert medium.reachable("flux").sum() == 34
    assert medium.reachable("fixed").sum() == 36
    assert medium.length == 8e-6


def test_a_plugged_medium_flows_through_its_permeable_material():
    medium = Medium(np.array([[0, 2, 0, 0], [1, 1, 1, 3], [0, 2, 1, 1]]), 1, 1, ("washcoat", "top"))
    flowing = medium.flowing_through({"washcoat": 1e-15})
    assert flowing[..., 0].tolist() == [[True] * 4, [False] * 4, [False] * 4]
    assert medium.reachable("flux", flowing).sum() == 5  # and the top beside it


def test_an_unclaimed_value_is_listed_with_its_share():
    image = np.repeat([0, 0, 85, 170], 4).reshape(4, 2, 2)
    with pytest.raises(InputError, match=r"claims 170 \(25 %\).*0 \(50 %\), 85 \(25 %\)"):
        Medium.from_image(image, voxel_size=1, pore=0, inert=85)


def test_bands_and_lists_select_values_once():
    image = np.arange(8, dtype=np.uint8).reshape(2, 2, 2)
    phases = {"pore": {"max": 3}, "inert": [4, 6, 300], "washcoat": [5, 7]}
    medium = Medium.from_image(image, voxel_size=1, **phases)
    assert medium.phases.ravel().tolist() == [0, 0, 0, 0, 1, 2, 1, 2]
    with pytest.raises(InputError, match="Both inert and another phase claim 3"):
        Medium.from_image(image, voxel_size=1, pore={"max": 3}, inert={"min": 3})


@pytest.mark.parametrize(
    ("phases", "size", "axis", "cause"),
    [
        (np.zeros(4), 1, 0, "2D or 3D"),
        (np.zeros((4, 4)), 1, 2, "axis"),
        (np.zeros((4, 4)), 0, 0, "voxel_size"),
        (np.full((4, 4), 255), 1, 0, "from_image"),
    ],
)
def test_bad_media_are_refused(phases, size, axis, cause):
    with pytest.raises(InputError, match=cause):
        Medium(phases, size, axis)


def test_the_digest_follows_everything_that_defines_a_medium():
    phases = np.zeros((2, 3, 4), np.uint8)
    same = Medium(phases, 1.0)
    others = [Medium(phases, 2), Medium(phases, 1, 1), Medium(phases.reshape(4, 3, 2), 1)]
    assert same == Medium(np.asfortranarray(phases, float), 1)
    phases[0, 0, 0] = 1
    assert len({same, *others, Medium(phases, 1)}) == 5


def test_a_packing_is_seeded_and_as_solid_at_its_faces_as_inside():
    recipe = {"voxel_size": 1, "diameter": 3, "porosity": 0.741, "washcoat_share": 0.3}
    medium = sphere_packing((40, 40, 40), **recipe)
    assert medium == sphere_packing((40, 40, 40), **recipe)
    assert medium != sphere_packing((40, 40, 40), **recipe, seed=1)
    assert medium.porosity == pytest.approx(0.741, abs=20 / 40**3)
    assert medium.fraction(Phase.WASHCOAT) / 0.259 == pytest.approx(0.3, abs=0.04)
    faces = [medium.phases.take(end, axis) for axis in range(3) for end in (0, -1)]
    assert np.mean(np.equal(faces, 0)) == pytest.approx(0.741, abs=0.025)
