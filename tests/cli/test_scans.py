"""What the commands say of a scan's walls, materials and grid."""

import numpy as np
import pytest
import tifffile

from bt_jax import InputError, load_case
from tests.cli.running import refusal, run

SLIT = """
[flow]
velocity = 0.5
[transport]
reaction = "linear"
[parameters]
diffusivity = 5e-5
rate_constant = 1e6
washcoat_diffusivity = 0.005
[times]
values = [1.0]
[medium]
image = "scan.npy"
voxel_size = 4e-6
pore = 0
"""


@pytest.fixture
def case_of(tmp_path):
    def case_of(row, text):
        np.save(tmp_path / "scan.npy", np.tile(row, (16, 1)))
        (tmp_path / "case.toml").write_text(text, "utf-8")
        return tmp_path / "case.toml"

    return case_of


def test_a_layer_thinner_than_a_voxel_is_resolved_or_named(case_of):
    row, text = [2, 2, 0, 0, 0, 0, 2, 2], SLIT + "washcoat = 2"
    smooth = run("simulate", case_of(row, text))
    cubes = run(
        "simulate", case_of(row, text.replace("[parameters]", 'walls = "voxels"\n[parameters]'))
    )
    assert smooth["numbers"]["voxel_thiele_modulus"] == pytest.approx(8)
    assert smooth["unresolved_front"] is None and "modulus is 8" in cubes["unresolved_front"]
    assert smooth["curve"][0] < 0.6 * cubes["curve"][0]


def test_a_curve_far_from_steady_comes_with_its_steady_value(case_of):
    case = case_of([0, 0, 0, 2], SLIT + "washcoat = 2")
    settled, filling = (run("simulate", case, f"--set=washcoat_capacity={x}") for x in (1, 1e7))
    assert "steady" not in settled and filling["curve"][0] < 0.8 * settled["curve"][0]
    assert filling["steady"] == pytest.approx(settled["curve"][0], rel=1e-5)


def test_a_rate_needs_washcoat_and_a_plug_of_it_is_named(case_of, tmp_path):
    assert "surface_rate_constant" in refusal("simulate", case_of([0, 2], SLIT + "inert = 2"))
    case = case_of([0], SLIT + "washcoat = 2")
    np.save(tmp_path / "scan.npy", np.tile([[0], [2], [0]], (1, 3)))
    assert "washcoat blocks" in refusal("flow", case)


def test_inspect_gives_each_materials_share_and_surfaces(case_of):
    text = SLIT + "washcoat = 2\nmaterials = {top = 7}\nrefine = 2"
    found = run("inspect", case_of([0, 0, 7, 2], text))
    assert found["steps"][0]["fractions"] == {
        "pore": 0.5,
        "inert": 0,
        "washcoat": 0.25,
        "top": 0.25,
    }
    area = 16 * 4e-6 * 2e-6  # a slice stays one voxel deep
    assert found["surface_areas"] == pytest.approx({"pore/top": area, "washcoat/top": area})
    assert "top_diffusivity" in refusal("simulate", case_of([0, 0, 7, 2], text))


def test_flow_gives_its_grids_error_and_the_sample_without_buffers(case_of):
    row, text = [1, 0, 0, 0, 0, 1], SLIT + "inert = 1"
    bare = run("flow", case_of(row, text), "--refine=2")
    error = bare["permeability"] / (4 / 6 * (16e-6) ** 2 / 12) - 1
    assert error < bare["grid_error"] < 2 * error
    buffered = run("flow", case_of(row, text + "\nbuffers = [2, 2]"))
    assert buffered["sample"]["tortuosity"] == bare["tortuosity"] != buffered["tortuosity"]


def test_a_diffusivity_may_state_its_unit(case_of):
    text = (SLIT + "washcoat = 2").replace("5e-5", '"0.5 cm^2/s"')
    case = load_case(case_of([0, 2], text.replace("0.005", '"1 mm²/s"')))
    expected = {"velocity": 0.5, "diffusivity": 5e-5, "rate_constant": 1e6}
    assert case.parameters == pytest.approx(expected | {"washcoat_diffusivity": 0.02})
    for wrong in "1 m/s", "1 m**9**9**9", "1e-6", "1 furlongs_squared":
        assert "m²/s" in refusal("inspect", case_of([0, 2], text.replace("0.005", f'"{wrong}"')))
    in_peclet = text.replace('diffusivity = "0.5 cm^2/s"', "Pe = 1").replace("0.005", '"1 mm²/s"')
    assert "state `diffusivity`" in refusal("inspect", case_of([0, 2], in_peclet))


def test_the_voxel_comes_from_the_case_or_the_header_and_is_a_cube(tmp_path):
    def medium(keys, spacing, unit="um"):
        slit = np.tile(np.array([1, 0, 0, 0, 1], np.uint8)[:, None, None], (1, 6, 6))
        header = {"axes": "ZYX", "spacing": spacing, "unit": unit}
        tifffile.imwrite(
            tmp_path / "scan.tif", slit, imagej=True, resolution=(0.5, 0.5), metadata=header
        )
        text = '[medium]\nimage = "scan.tif"\npore = 0\ninert = 1\naxis = 1\n' + keys
        (tmp_path / "case.toml").write_text(text, "utf-8")
        found = load_case(tmp_path / "case.toml").medium
        assert found.porosity == 0.6
        return found.shape[0], pytest.approx(found.voxel_size)

    assert medium("", 2) == (5, 2e-6)
    assert medium('voxel_size = "3 µm"', 2) == (5, 3e-6)
    assert medium("resample = true", 4) == (10, 2e-6)
    assert medium("resample = true\nvoxel_size = 1e-6", 4, "pixel") == (10, 1e-6)
    assert medium("voxel_size = [1e-6, 1e-6, 1e-6]", 4) == (5, 1e-6)
    assert medium('voxel_size = ["3 um", 1e-6, 1e-6]\nresample = true', 2) == (15, 1e-6)
    for arguments, cause in [
        (("", 4), "4e-06 × 2e-06 × 2e-06 m, and voxels must be cubes"),
        (("voxel_size = 2e-6", 4), "resample = true"),
        (("voxel_size = 4e-6\nresample = true", 4), "but voxel_size is 4e-06"),
        (("", 2, "pixel"), "2 × 2 × 2, without a unit"),
        (("voxel_size = [1, 1]", 2), "2 edges"),
        (("voxel_size = [1, 1, 1e-9]\nresample = true", 2), "memory"),
    ]:
        with pytest.raises(InputError, match=cause):
            medium(*arguments)


def test_a_packing_and_its_zoned_coat_take_units(tmp_path):
    def medium(size, loading, diameter):
        (tmp_path / "case.toml").write_text(
            f"[medium]\nvoxel_size = {size}\ncoat = {{loading = {loading}, zone = [0.5, 1]}}\n"
            f"spheres = {{shape = [10, 10, 10], diameter = {diameter}, porosity = 0.7, "
            "washcoat_share = 0}"
        )
        return load_case(tmp_path / "case.toml").medium

    plain = medium(2e-6, 0.05, 4)
    assert plain == medium('"2 um"', '"5 %"', '"0.008 mm"')
    assert (plain.phases == 2).reshape(2, -1).sum(axis=1).tolist() == [0, 50]
