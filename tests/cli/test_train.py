"""`train` and `predict` on a column, whose curves are cheap."""

import json
from dataclasses import replace

import numpy as np
import pytest

from bt_jax import Case, ColumnModel, load_case, load_curves
from bt_jax.cli import main
from bt_jax.io.results import save_curves
from tests.surrogates import chain

CASE = """
column = {length = 1, model = "equilibrium"}
parameters = {velocity = 1}
ranges = {dispersion = [0.1, 1]}
times = {start = 0.1, stop = 2, count = 20}
"""


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    """Gives a command's JSON, or its error message."""
    monkeypatch.setenv("BT_JAX_CACHE", "off")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "case.toml").write_text(CASE)
    (tmp_path / "longer.toml").write_text(CASE.replace("length = 1", "length = 2"))

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), "--json"])
        return ended.value.code or json.loads(capsys.readouterr().out)

    return run


def test_to_a_tolerance_and_then_at_other_times(run, tmp_path):
    report = run("train case.toml --tolerance 1e-4 --out m.npz --figure m.png")
    assert report["tolerance_met"]
    assert (tmp_path / "m.png").exists()
    found = run("predict m.npz --set dispersion=0.3 --time 0.55 --time 1.234")
    true = load_case("case.toml").model({"dispersion": 0.3}, [0.55, 1.234])
    np.testing.assert_allclose(found["curve"], true, atol=1e-4)
    assert "Give a value for dispersion" in run("predict m.npz")
    assert "[0.1, 1]" in run("predict m.npz --set dispersion=2")
    assert "exists" in run("train case.toml --out m.npz")


def test_says_when_the_tolerance_is_not_met(run):
    report = run("train case.toml --method gp --budget 4 --tolerance 1e-4 --out m.npz")
    assert report["training_curves"] == 4
    assert not report["tolerance_met"]
    assert report["e_l2"] > 1e-4


def test_from_a_sweep_of_the_same_case_only(run):
    run("sweep case.toml --samples 20 --out curves.nc")
    assert run("train case.toml --data curves.nc --method gp --out m.npz")["e_l2"] < 1e-5
    assert len(run("predict m.npz --set dispersion=0.3")["standard_deviation"]) == 20
    assert "length was 1, and is now 2" in run("train longer.toml --data curves.nc --out n.npz")


def test_a_reduced_models_sweep_is_scored_on_full_solves(run):
    run("sweep case.toml --samples 20 --out curves.nc")
    sweep = load_curves("curves.nc")
    save_curves(replace(sweep, curves=1.01 * sweep.curves, reduced_error=1e-7), "curves.nc")
    report = run("train case.toml --data curves.nc --method gp --tolerance 1e-3 --out m.npz")
    assert not report["tolerance_met"]
    assert [report["e_l2"], report["slip_error"]] == pytest.approx([0.01, 0.01], rel=0.01)
    assert report["conversion_error"] > 0.1


def test_a_grid_is_swept_learnt_inspected_and_predicted(run):
    grid = "--over dispersion=0.1:1:12:log --over velocity=100cm/s"
    assert run(f"sweep case.toml {grid} --out a.nc --table a.csv")["samples"] == 12
    swept = np.genfromtxt("a.csv", delimiter=",", names=True)
    assert swept.dtype.names == ("dispersion_m²s", "velocity_ms", "time_s", "concentration")
    model = load_case("case.toml").model
    true = model.curves({"dispersion": np.geomspace(0.1, 1, 12)}, np.linspace(0.1, 2, 20))
    np.testing.assert_allclose(swept["concentration"], true.ravel(), atol=1e-12)
    trained = run("train case.toml --data a.nc --method cross --out m.npz")
    found = run("inspect m.npz")
    assert found["ranges"] == {"dispersion": [0.1, 1]} and found["held"]["velocity"] == 1
    assert found["window"] == [0, 2] and found["e_max"] == trained["e_max"]
    run(f"predict m.npz {grid} --out b.csv")
    tables = (np.loadtxt(name, delimiter=",", skiprows=1) for name in ("a.csv", "b.csv"))
    np.testing.assert_allclose(*tables, atol=1e-6)
    assert "either" in run(f"sweep case.toml {grid} --samples 3 --out b.nc")
    assert "Give dispersion a value" in run("sweep case.toml --over velocity=1,2 --out b.nc")
    assert "either" in run(f"predict m.npz {grid} --set velocity=1")
    assert "[0.1, 1]" in run("predict m.npz --over dispersion=0.5,2")


def test_several_outputs_are_reported_by_name(run, monkeypatch):
    for name, value in ("model", chain.Chain()), ("ranges", chain.RANGES), ("times", chain.TIMES):
        monkeypatch.setattr(Case, name, value)
    assert run("sweep case.toml --samples 50 --out a.nc")["outputs"][:2] == ["A", "B"]
    report = run("train case.toml --data a.nc --method gp --out m.npz --figure m.png")
    assert report["e_l2"] == report["outputs"]["B"]["e_l2"] < 1e-4 and len(report["files"]) == 2
    assert run("inspect m.npz")["outputs"] == report["outputs"]
    found = run("predict m.npz --over k1=1,2 --over time=500ms,2s --set k2=7")
    true = chain.Chain().curves({"k1": [1, 2], "k2": [7, 7]}, chain.TIMES)[:, [9, -1]]
    np.testing.assert_allclose(found["curves"]["B"], true[..., 1], rtol=1e-4)


def test_no_solve_is_repeated_after_an_interruption(run, monkeypatch, tmp_path):
    solve, solved = ColumnModel.solve, []

    def interrupted_once(model, point, **options):
        solved.append(point["dispersion"] if len(solved) != 20 else None)
        if solved[-1] is None:
            raise KeyboardInterrupt
        return solve(model, point, **options)

    monkeypatch.setattr(ColumnModel, "solve", interrupted_once)
    line = "train case.toml --method cross --budget 9 --out m.npz"
    assert run(line) == 130 and (tmp_path / "m.npz.partial").exists()
    assert run(line)["files"] == ["m.npz"] and not (tmp_path / "m.npz.partial").exists()
    assert len(set(solved)) == len(solved)
