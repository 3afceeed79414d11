import numpy as np
import pytest

from bt_jax import (
    InputError,
    Medium,
    Phase,
    add_buffers,
    coarsen,
    coat,
    refine,
    sphere_packing,
    surface_areas,
    to_cubes,
)
from bt_jax.medium.edits import resample
from bt_jax.medium.resolution import representative_box
from experiments.walls.uptake import radius, sphere

PACKING = sphere_packing((9, 10, 11), voxel_size=2e-6, diameter=4, porosity=0.6, axis=1)


def test_refining_keeps_the_geometry_and_coarsening_undoes_it():
    fine = refine(PACKING, 2)
    assert fine.shape == (18, 20, 22)
    assert (fine.length, fine.connected_porosity) == (PACKING.length, PACKING.connected_porosity)
    assert coarsen(fine, 2) == PACKING


def test_coarsening_favours_no_phase():
    noise = Medium(np.random.default_rng(0).integers(2, size=(41, 40, 40)), 1)
    coarse = coarsen(noise, 2)  # over a quarter of the blocks are ties
    assert coarse.shape == (20, 20, 20)
    assert coarse.porosity == pytest.approx(0.5, abs=0.02)


def test_a_slice_stays_a_slice():
    plane = Medium(np.zeros((4, 6)), 1)
    assert (refine(plane, 2).shape, coarsen(plane, 2).shape) == ((8, 12, 1), (2, 3, 1))


def test_buffers_are_open_and_lie_along_the_flow():
    padded = add_buffers(PACKING, 2, 3).phases
    assert np.array_equal(padded[:, 2:-3], PACKING.phases)
    assert not padded[:, :2].any() and not padded[:, -3:].any()


def test_a_coat_meets_its_loading_from_the_wall_outward():
    phases = np.zeros((10, 10, 10))
    phases[:, 0] = Phase.INERT
    coated = coat(Medium(phases, 1), 0.25).phases
    assert (coated == Phase.WASHCOAT).mean((0, 2)).tolist() == [0, 1, 1, 0.5, 0, 0, 0, 0, 0, 0]
    with pytest.raises(InputError, match="below the porosity"):
        coat(Medium(phases, 1), 0.9)


def test_a_zone_takes_the_whole_loading():
    phases = np.zeros((10, 10, 10))
    phases[0] = Phase.INERT
    wall = Medium(phases, 1, axis=1)
    washcoat = coat(wall, 0.08, (0.6, 1)).phases == Phase.WASHCOAT
    assert washcoat[1:3, 6:].all() and washcoat.mean() == 0.08
    for zone, cause in [((0, 0.1), r"zone's pores .*\(0.09\)"), ((2, 8), "shares of the length")]:
        with pytest.raises(InputError, match=cause):
            coat(wall, 0.1, zone)


def test_a_sphere_on_tall_voxels_becomes_a_sphere():
    def ball(edges):
        centres = np.meshgrid(*(np.arange(x / 2, 30, x) - 15 for x in edges), indexing="ij")
        return Medium(np.linalg.norm(centres, axis=0) < 11, 1)

    tall, true = ball([2.5, 1, 1.5]), ball([1, 1, 1])
    cubes = to_cubes(tall, [2.5e-6, 1e-6, 1.5e-6])
    assert cubes.voxel_size == 1e-6 and cubes.porosity == pytest.approx(tall.porosity, abs=1e-4)
    wall_shift = np.sum(cubes.phases != true.phases) / (4 * np.pi * 11**2)
    assert wall_shift < 0.5  # of a cube, and a fifth of the distance between slices
    assert surface_areas(cubes)["pore/inert"] == pytest.approx(4 * np.pi * 11e-6**2, rel=0.03)


@pytest.mark.parametrize(("edit", "factor"), [(coarsen, 2), (coarsen, 4), (resample, 2)])
def test_each_phase_keeps_its_volume(edit, factor):
    grains = sphere_packing((24, 24, 24), voxel_size=1, diameter=7, porosity=0.6, washcoat_share=0)
    coated = coat(grains, 0.05)  # thinner than a voxel, so the most common phase in few blocks
    edited = edit(coated, factor)
    assert edited.fractions == pytest.approx(coated.fractions, abs=1 / edited.phases.size)


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("diameter", [8, 16])
def test_a_sphere_has_its_area_also_when_refined(diameter, factor):
    ball = sphere(diameter, [0.3, 0.1, 0.6])
    areas = surface_areas(refine(ball, factor))
    assert areas == pytest.approx({"pore/washcoat": 4 * np.pi * radius(ball) ** 2}, rel=0.02)


def test_flat_walls_have_their_area_exactly():
    plates = Medium(np.tile([0, 2, 0, 2, 0, 0, 2, 1, 1, 0], (3, 1)), 0.5)
    assert surface_areas(plates) == {
        "pore/inert": 0.75,
        "pore/washcoat": 3.75,
        "inert/washcoat": 0.75,
    }


def test_a_large_samples_box_runs_from_inlet_to_outlet():
    medium = sphere_packing((60, 90, 80), voxel_size=1, diameter=5, porosity=0.7, axis=1)
    part = medium.phases[representative_box(medium, 2)]
    assert part.shape[1] == 90 and 1 / 8 <= part.size / medium.phases.size < 1 / 6
    assert PACKING.phases[representative_box(PACKING, 2)].shape == PACKING.shape
