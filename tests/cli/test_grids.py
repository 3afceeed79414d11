import numpy as np
import pytest

from bt_jax import InputError
from bt_jax.cli.grids import parse_grid


def test_a_grid_has_its_first_name_slowest_and_is_in_si_units():
    grid = parse_grid(["temperature=200degC:300 degC:3", " E = 80 kJ/mol, 1e5 J/mol"])
    np.testing.assert_allclose(grid["temperature"], np.repeat([473.15, 523.15, 573.15], 2))
    np.testing.assert_allclose(grid["E"], [8e4, 1e5] * 3)
    np.testing.assert_allclose(parse_grid(["Da=1e-2:1E2:3:log"])["Da"], [0.01, 1, 100])
    assert parse_grid(None) == {}


@pytest.mark.parametrize(
    ("over", "message"),
    [
        ("Da", "takes NAME=V1"),
        ("Da=1:2", "takes NAME=V1"),
        ("Da=1:2:1", "2 or more"),
        ("Da=0:2:5:log", "above zero"),
        ("Da=1,,2", "'' is not a finite"),
        ("Da=1,nan", "not a finite"),
        ("Da=5k", "plain number"),
        ("Da=1 Da=2", "twice"),
        ("temperature=200,250degC", "each value its unit"),
        ("temperature=2m", "wrong unit"),
        ("Da=1:2:1000000000", "limit of 1,000,000"),
        ("Da=1:2:2000 Pe=1:2:2000", "limit of 1,000,000"),
    ],
)
def test_bad_grids(over, message):
    with pytest.raises(InputError, match=message):
        parse_grid(over.split())
