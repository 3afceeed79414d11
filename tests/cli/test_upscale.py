"""From a sample to a closed column."""

import numpy as np
import pytest

import bt_jax
from bt_jax.case.column_chemistry import column_chemistry
from bt_jax.case.representative import Variability
from bt_jax.case.schema import CaseFile
from bt_jax.core.formulas import Formula
from bt_jax.core.model import silent
from bt_jax.inverse.upscaling import Bed, linear_column
from tests.cli.running import refusal, run

SAMPLE = """
medium = {image = "empty.npy", voxel_size = 1e-5, pore = 0, inert = 1}
flow = {velocity = 1e-3}
times = {start = 0.02, stop = 2, count = 40}
"""
CHANNEL = f"""{SAMPLE}
transport = {{reaction = "linear"}}
parameters = {{diffusivity = 6e-8}}
feed = {{table = "inlet.csv"}}
media = {{images = ["empty.npy", "blocked.npy"]}}
"""
MIXTURE = f"""{SAMPLE}
reactions = [{{equation = "A -> S", where = "inert surface", rate = "k * A * (1 - S)"}}]
isotherms = [{{species = "A", loading = "5 * A", exchange = 3}}]
parameters = {{k = "2e3 * velocity", D = 1e-9}}
[species]
A = {{feed = 2, diffusivity = "D"}}
S = {{fixed_in = "inert surface", initial = 0.5}}
"""


@pytest.fixture
def case(tmp_path):
    image = np.zeros((48, 2), np.uint8)
    np.save(tmp_path / "empty.npy", image)
    image[:12] = 1
    np.save(tmp_path / "blocked.npy", image)
    (tmp_path / "inlet.csv").write_text("time (s),c\n0,1\n0.3,1\n0.4,0\n")
    (tmp_path / "case.toml").write_text(CHANNEL)
    return tmp_path / "case.toml"


def test_an_empty_channel_gives_its_diffusivity_in_a_file_that_runs(case):
    out, picture = case.parent / "elsewhere" / "column.toml", case.with_suffix(".png")
    found = run("upscale", case, "--out", out, "--figure", picture)
    expected = {"velocity": 1e-3, "dispersion": 6e-8, "retardation": 1, "decay": 0}
    assert found["parameters"] == pytest.approx(expected, rel=0.01)
    sample, column = (each.model({}, each.times) for each in map(bt_jax.load_case, (case, out)))
    distance = np.linalg.norm(column - sample) / np.linalg.norm(sample)
    assert found["curve_error"] == pytest.approx(distance) and distance < 2e-3
    assert picture.exists()
    assert [block["conversion"] for block in found["blocks"]] == [0, None]
    assert found["spread"]["porosity"] == pytest.approx(0.25 / 2**0.5 / 0.875)
    assert not found["representative"]
    assert "column already" in refusal("upscale", out)
    assert "its own case" in refusal("upscale", case, "--out", case, "--force")


def test_two_regions_are_recovered_with_the_steady_outlet():
    truth = {"velocity": 2.0, "dispersion": 0.1, "retardation": 3.0, "decay": 0.5}
    truth |= {"beta": 0.4, "omega": 1.5, "immobile_decay": 1.2}
    column = bt_jax.ColumnModel(1.0, truth, model="two-region", end="closed")
    times = np.linspace(0.05, 5, 40)
    # Wehner and Wilhelm's outlet, for the two regions' uptake in series and in parallel.
    peclet, a = 20, np.sqrt(1 + 4 * (0.5 + 1 / (1 / 3 + 1 / 1.2)) * 0.1 / 2**2)
    ends = (1 + a) ** 2 * np.exp(a * peclet / 2) - (1 - a) ** 2 * np.exp(-a * peclet / 2)
    outlet, curve = 4 * a * np.exp(peclet / 2) / ends, np.asarray(column({}, times))
    found = linear_column(Bed(1.0, 2.0, 3.0, {}), column.feed, times, curve, outlet, silent)
    assert found == pytest.approx(truth, rel=1e-3)


def test_a_chemistry_is_restated_for_each_volume_of_moving_fluid(case):
    case.write_text(MIXTURE)
    bed = Bed(1.0, 2e-3, 1.25, {"washcoat": 0.5, "inert surface": 300.0}, ("washcoat",))
    tables, free = column_chemistry(bt_jax.load_case(case), bed)
    tables["parameters"] |= dict.fromkeys(free, 0.5)
    column = CaseFile.checked(tables | {"column": {"length": 1.0}}, "the column")
    numbers = {name: x for name, x in column.parameters.items() if isinstance(x, float)}
    values = numbers | column.names.derived(numbers) | {"A": 2.0, "S": 300 * 0.25}
    values |= {"A_still": 0.25 * 1.5, "A_sorbed_3": 1.0}
    assert {each.equation: Formula(each.rate)(values) for each in column.reactions} == {
        "A -> A_still": pytest.approx(0.5 * (2 - 1.5)),
        "A -> S": pytest.approx(0.5 * 300 * 2 * 2 * 0.75),
        "A_still -> A_sorbed_3": pytest.approx(3 * (0.5 * 5 * 1.5 - 1)),
    }
    assert Formula(column.species["S"].initial)(values) == 150

    case.write_text(MIXTURE.replace('"2e3 * velocity"', '"k.npy"'))
    with pytest.raises(bt_jax.InputError, match="field k"):
        column_chemistry(bt_jax.load_case(case), bed)


@pytest.mark.parametrize(("uncertainty", "verdict"), [(0.04, True), (0.06, False)])
def test_the_least_certain_quantity_decides(uncertainty, verdict):
    found = Variability({"a": {"permeability": 1.0}}, {}, {"porosity": 0, "loading": uncertainty})
    assert found.representative == verdict
