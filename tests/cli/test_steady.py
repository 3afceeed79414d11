"""`steady`, and the commands that take a steady curve, on a column with a closed form."""

import numpy as np
import pytest

from tests.cli.running import run
from tests.transport.test_steady import danckwerts

CASE = """
[column]
length = "10 cm"
end = "closed"
[parameters]
velocity = 0.1
dispersion = 0.001
decay = "k * exp(-E / R * (1 / temperature - 1 / 500))"
k = "2 1/s"
E = "90 kJ/mol"
[ranges]
k = [0.1, 10]
"""


def exact(kelvin, k=2):
    return 1 - danckwerts(10, k * np.exp(-9e4 / 8.314462618 * (1 / np.array(kelvin) - 1 / 500)))


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "case.toml").write_text(CASE)
    return tmp_path / "case.toml"


def test_its_table_is_one_that_fit_reads(case):
    over = "temperature=150degC:300degC:7"
    found = run(
        "steady", case, "--over", over, "--set", "k=3", "--out", "t.csv", "--figure", "t.png"
    )
    np.testing.assert_allclose(found["conversion"], exact(np.linspace(423.15, 573.15, 7), 3))
    assert found["Pe"] == pytest.approx(7 * [10]) and found["files"] == ["t.csv", "t.png"]
    fitted = run("fit", case, "t.csv", "--against", "temperature")
    assert fitted["parameters"]["k"]["value"] == pytest.approx(3, rel=1e-5)


def test_a_sweep_along_a_range(case):
    case.write_text(CASE + "temperature = [450, 550]\n")
    run(
        "sweep",
        case,
        "--against",
        "temperature",
        "--over",
        "k=1,2",
        "--out",
        "s.nc",
        "--table",
        "s.csv",
    )
    k, kelvin, outlet = np.loadtxt("s.csv", delimiter=",", skiprows=1).T
    np.testing.assert_allclose(1 - outlet, exact(kelvin, k))
    assert len(k) == 66
