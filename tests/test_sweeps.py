import h5netcdf
import jax.numpy as jnp
import numpy as np
import pytest
import xarray

from bt_jax import InputError, Model, Solution, Status, load_curves, sweep, sweeps
from bt_jax.model import Limits

TIMES = np.linspace(0, 1, 5)
RANGES = {"rate": (1.0, 3.0)}


class Tank(Model):
    """A stirred tank, whose solve fails for rates above `breaks`."""

    parameters: dict

    @property
    def limits(self):
        return {"rate": Limits(), "breaks": Limits()}

    @property
    def identity(self):
        return {"medium": "tank"}

    def evaluate(self, parameters, times):
        status = jnp.where(parameters["rate"] > parameters["breaks"], Status.NOT_CONVERGED, 0)
        return Solution(1 - jnp.exp(-parameters["rate"] * times), status, jnp.zeros(()))


def tank(breaks=9.0):
    return Tank({"rate": jnp.asarray(1.0), "breaks": jnp.asarray(breaks)})


def test_the_file_opens_in_xarray_and_says_where_it_came_from(tmp_path):
    sweep(tank(), RANGES, TIMES, 7, path=tmp_path / "curves.nc", case="# µm\n")
    assert [path.name for path in tmp_path.iterdir()] == ["curves.nc"]
    with xarray.open_dataset(tmp_path / "curves.nc") as stored:
        assert stored.curve.dims == ("sample", "time")
        np.testing.assert_allclose(stored.curve, 1 - np.exp(-np.outer(stored.rate, TIMES)))
        assert stored.case == "# µm\n" and "tank" in stored.identity and "jax" in stored.versions


def test_a_failed_point_is_recorded_and_the_rest_go_on():
    result = sweep(tank(breaks=2.5), RANGES, TIMES, 20)
    failed = result.points["rate"] > 2.5
    assert failed.any() and np.isnan(result.curves[failed]).all()
    assert np.array_equal(result.status, failed * Status.NOT_CONVERGED)
    assert np.array_equal(result.solved().curves, result.curves[~failed])


def test_the_full_model_steps_in_where_its_stand_in_fails(monkeypatch):
    monkeypatch.setattr(Tank, "for_sweep", lambda *arguments: tank(breaks=2.0))
    result = sweep(tank(), RANGES, TIMES, 70)
    np.testing.assert_allclose(result.curves, 1 - np.exp(-np.outer(result.points["rate"], TIMES)))


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_interrupted_sweep_goes_on_where_it_stopped(tmp_path, monkeypatch, overwrite):
    path, seen = tmp_path / "curves.nc", []

    def interrupt(task, done, total):
        if done == 4:  # what is on disk now is what `kill -9` would leave
            seen.append(load_curves(tmp_path / "curves.nc.partial").solved().curves)
            raise KeyboardInterrupt

    monkeypatch.setattr(sweeps, "_SAVE_EVERY", -1)
    with pytest.raises(KeyboardInterrupt):
        sweep(tank(), RANGES, TIMES, 10, path=path, progress=interrupt)
    assert len(seen[0]) == 4 and not path.exists()
    whole, solve, calls = sweep(tank(), RANGES, TIMES, 10), Tank.solve, []
    monkeypatch.setattr(Tank, "solve", lambda *a, **k: calls.append(1) or solve(*a, **k))
    sweep(tank(), RANGES, TIMES, 10, path=path, overwrite=overwrite)
    assert len(calls) == 6
    assert np.array_equal(load_curves(path).curves, whole.curves)


def test_another_sweep_is_not_overwritten_unasked(tmp_path):
    path = tmp_path / "curves.nc"
    sweep(tank(), RANGES, TIMES, 3, path=path)
    sweep(tank(), RANGES, TIMES, 3, path=path)
    with pytest.raises(InputError, match="differs in its parameters"):
        sweep(tank(8.0), RANGES, TIMES, 3, path=path)
    sweep(tank(8.0), RANGES, TIMES, 3, path=path, overwrite=True)
    assert load_curves(path).parameters == {"breaks": 8}


def test_newer_and_damaged_files_are_refused(tmp_path):
    path = tmp_path / "curves.nc"
    curves = sweep(tank(), RANGES, TIMES, 3, path=path).curves
    sound = path.read_bytes()
    for damaged in (sound[:999], sound.replace(curves[1, 2].tobytes(), bytes(8))):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            load_curves(path)
    path.write_bytes(sound)
    with h5netcdf.File(path, "a") as file:
        file.attrs["format"] = 99
    with pytest.raises(InputError, match="Upgrade"):
        load_curves(path)
