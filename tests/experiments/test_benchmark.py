import sys
from itertools import islice

import numpy as np
import pytest

from experiments.benchmark import scipy_peer
from experiments.benchmark.measure import curve_error, execute
from experiments.benchmark.openfoam import FoamCase, find_openfoam

PARAMETERS = {"Pe": 10.0, "Da": 5.0, "washcoat_diffusivity": 1.0}


def test_scipy_peer_solves_the_finite_column_with_decay():
    column = np.ones((100, 1, 1), bool)
    plug = np.ones((101, 1, 1)), np.zeros((100, 2, 1)), np.zeros((100, 1, 2))
    steps = scipy_peer.euler_steps(column, column, plug, PARAMETERS, 2e-3)
    curve = np.array(list(islice(steps, 500)))
    np.testing.assert_allclose(curve[[249, 499]], [0.09091578, 0.48209805], atol=1.5e-3)


def test_openfoam_peer_finds_the_permeability_of_a_slit(tmp_path):
    if (environment := find_openfoam(None)) is None:
        pytest.skip("OpenFOAM is not on the PATH")
    pores = np.pad(np.ones((8, 6, 2), bool), [(0, 0), (1, 1), (0, 0)])
    case = FoamCase(pores, tmp_path, environment)
    assert case.stokes().error <= 1e-4
    assert case.permeability == pytest.approx(scipy_peer.permeability(pores, 1e-10), rel=1e-4)


def test_a_failed_program_is_not_a_measurement():
    with pytest.raises(RuntimeError, match="the reason"):
        execute([sys.executable, "-c", "raise SystemExit('the reason')"])


def test_errors_of_small_curves_are_relative_to_a_floor():
    assert curve_error([1.01, 1.01], [1.0, 1.0]) == pytest.approx(0.01)
    assert curve_error([1e-6], [0.0]) == pytest.approx(0.01)
