import numpy as np
import pytest

from bt_jax import load_curves
from tests.cli.running import refusal, run

COLUMN = """
[column]
length = "10 cm"
end = "closed"
[species]
A = {feed = "2 mmol/L"}
B = {}
[[reactions]]
equation = "A -> 2 B"
rate = "k * A"
[parameters]
velocity = "1 cm/min"
dispersion = "dispersivity * velocity"
dispersivity = "2 cm"
k = "k550 * exp(-E / R * (1 / temperature - 1 / 550))"
k550 = "0.1 1/min"
E = "40 kJ/mol"
[times]
values = ["10 min", "3 h"]
"""
SLIT = """
[medium]
image = "slit.npy"
voxel_size = "10 um"
pore = 0
washcoat = 2
[flow]
velocity = "1 mm/s"
[species]
A = {feed = 2, diffusivity = 1e-8}
B = {diffusivity = 1e-8}
[[reactions]]
equation = "A -> B"
rate = "k * A"
[parameters]
k = 30
washcoat_diffusivity = 0.5
[times]
values = ["50 ms", "10 s"]
"""


def test_a_column_gives_each_species_curve(tmp_path):
    (case := tmp_path / "case.toml").write_text(COLUMN)
    assert "Unknown name 'temperature'" in refusal("simulate", case)
    found = run("simulate", case, "--set", "temperature=300 degC", "--out", tmp_path / "c.csv")
    damkohler, peclet = np.exp(-40e3 / 8.314462618 * (1 / 573.15 - 1 / 550)), 5
    a = np.sqrt(1 + 4 * damkohler / peclet)  # Danckwerts's steady outlet
    echoes = (1 + a) ** 2 * np.exp(a * peclet / 2) - (1 - a) ** 2 * np.exp(-a * peclet / 2)
    left = 2 * 4 * a * np.exp(peclet / 2) / echoes
    last = {name: curve[-1] for name, curve in found["curves"].items()}
    assert last == pytest.approx({"A": left, "B": 2 * (2 - left)}, rel=1e-3)
    table = np.loadtxt(tmp_path / "c.csv", delimiter=",", skiprows=1)
    assert table.T.tolist() == [[600, 10800], *found["curves"].values()]


def test_a_scan_gives_each_species_curve_and_field(tmp_path):
    np.save(tmp_path / "slit.npy", np.tile(np.uint8([2, 0, 0, 0]), (8, 1)))
    (case := tmp_path / "case.toml").write_text(SLIT)
    files = {"--out": "c.nc", "--front": "front.png", "--vtk": "v.pvd", "--figure": "c.png"}
    found = run("simulate", case, *(f"{flag}={tmp_path / name}" for flag, name in files.items()))
    a, b = found["curves"].values()
    assert len(found["files"]) == 4 and 0.1 < a[-1] < 1.9
    assert a[-1] + b[-1] == pytest.approx(2, rel=1e-5)
    stored = load_curves(tmp_path / "c.nc")
    assert stored.outputs == ("A", "B") and stored.curves[0].T.tolist() == [a, b]
    frame = (tmp_path / "v-5.vti").read_bytes()
    assert b'Name="A"' in frame and b'Name="B"' in frame
