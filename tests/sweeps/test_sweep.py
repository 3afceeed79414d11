import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5netcdf
import numpy as np
import psutil
import pytest
import xarray

from bt_jax import InputError, Status, load_curves, sweep
from bt_jax.sweeps import checkpoint
from tests.sweeps.tank import RANGES, TIMES, Reduced, Tank, exact, tank


@pytest.fixture
def solves(monkeypatch):
    """The points that get solved, while a sweep saves after each."""
    solve, calls = Tank.solve, []
    monkeypatch.setattr(Tank, "solve", lambda *a, **k: calls.append(a[1]) or solve(*a, **k))
    monkeypatch.setattr(checkpoint, "_SAVE_EVERY", 0)
    monkeypatch.setattr(checkpoint, "_REST", 0)
    return calls


def assert_goes_on(path, solves, left, **options):
    """The same call solves only what is `left`, to the curves of an undisturbed sweep."""
    assert not path.exists()
    whole = sweep(tank(), RANGES, TIMES, 6)
    solves.clear()
    sweep(tank(), RANGES, TIMES, 6, path=path, **options)
    assert len(solves) == left
    assert np.array_equal(load_curves(path).curves, whole.curves)
    assert list(path.parent.iterdir()) == [path]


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


@pytest.mark.parametrize(("overwrite", "threads"), [(False, 1), (True, 1), (False, 3)])
def test_it_goes_on_after_ctrl_c(tmp_path, solves, monkeypatch, overwrite, threads):
    def interrupt(task, done, total):
        if done == 4:
            signal.default_int_handler(signal.SIGINT, None)

    monkeypatch.setattr(Tank, "at_once", threads)
    monkeypatch.setattr(checkpoint, "_SAVE_EVERY", np.inf)  # the interruption itself must save
    with pytest.raises(KeyboardInterrupt):
        sweep(tank(), RANGES, TIMES, 6, path=tmp_path / "curves.nc", progress=interrupt)
    assert_goes_on(tmp_path / "curves.nc", solves, 2, overwrite=overwrite)


KILLED_WHILE_SAVING = """
import itertools, os, signal, sys, jax
jax.config.update("jax_enable_x64", True)
from bt_jax.sweeps import checkpoint, sweep
from tests.sweeps.tank import RANGES, TIMES, tank
checkpoint._SAVE_EVERY = checkpoint._REST = 0
curves = itertools.count()
os.fsync = lambda file: next(curves) == 4 and os.kill(os.getpid(), signal.SIGKILL)
sweep(tank(), RANGES, TIMES, 6, path=sys.argv[1])
"""


def test_it_goes_on_after_kill_9(tmp_path, solves):
    command = [sys.executable, "-c", KILLED_WHILE_SAVING, tmp_path / "curves.nc"]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    assert_goes_on(tmp_path / "curves.nc", solves, 3)


def test_it_goes_on_after_a_full_disk(tmp_path, solves, monkeypatch):
    write = Path.write_bytes

    def fill_up(path, data):
        write(path, data if len(solves) < 3 else data[:999])
        if len(solves) >= 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", fill_up)
        sweep(tank(), RANGES, TIMES, 6, path=tmp_path / "curves.nc")
    assert_goes_on(tmp_path / "curves.nc", solves, 4)


def test_a_refused_sweep_does_not_block_the_corrected_one(tmp_path, solves):
    with pytest.raises(InputError, match="outside"):
        sweep(tank(), {"rate": (-1, 1)}, TIMES, 6, path=tmp_path / "curves.nc")
    assert_goes_on(tmp_path / "curves.nc", solves, 6)


def test_without_a_scheduler_it_opens_no_port_and_starts_no_process():
    def held():
        process = psutil.Process()
        return {*process.net_connections("all"), *process.children()}

    before, new = held(), set()
    sweep(tank(), RANGES, TIMES, 3, progress=lambda *told: new.update(held() - before))
    assert not new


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
    changes = (curves[1, 2].tobytes(), bytes(8)), (b'"breaks": 9', b'"breaks": 8')
    for damaged in (sound[:999], *(sound.replace(*change) for change in changes)):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            load_curves(path)
        with pytest.raises(InputError, match="damaged"):
            sweep(tank(), RANGES, TIMES, 3, path=path)
        assert path.read_bytes() == damaged
    path.write_bytes(sound)
    with h5netcdf.File(path, "a") as file:
        file.attrs["format"] = 99
    with pytest.raises(InputError, match="Upgrade"):
        load_curves(path)


def test_failed_points_are_tried_again(tmp_path, solves):
    failed = sweep(tank(breaks=2.5), RANGES, TIMES, 8, path=tmp_path / "curves.nc").status != 0
    solves.clear()
    sweep(tank(breaks=2.5), RANGES, TIMES, 8, path=tmp_path / "curves.nc")
    assert len(solves) == failed.sum() > 0


def test_a_forced_run_that_cannot_make_its_model_keeps_what_was_saved(tmp_path, solves):
    def interrupt(task, done, total):
        if done == 4:
            raise KeyboardInterrupt

    def too_large():
        raise InputError("Too little memory.")

    path = tmp_path / "curves.nc"
    with pytest.raises(KeyboardInterrupt):
        sweep(tank(), RANGES, TIMES, 6, path=path, progress=interrupt)
    with pytest.raises(InputError, match="memory"):
        sweep(too_large, RANGES, TIMES, 6, path=path, overwrite=True)
    assert_goes_on(path, solves, 2)


def test_the_reduced_error_is_that_of_the_worst_stored_curve(tmp_path, monkeypatch):
    def interrupt(task, done, total):
        if done == 9:
            raise KeyboardInterrupt

    path = tmp_path / "curves.nc"
    monkeypatch.setattr(Tank, "for_sweep", lambda *a: Reduced(tank(breaks=2.5).parameters))
    with pytest.raises(KeyboardInterrupt):
        sweep(tank(), RANGES, TIMES, 10, path=path, progress=interrupt)
    monkeypatch.undo()  # the last curve is a full solve, as on a machine with less memory
    for found in sweep(tank(), RANGES, TIMES, 10, path=path), load_curves(path):
        true = found.curves[:, -1] / exact(found.points)[:, -1] - 1
        np.testing.assert_allclose(found.errors, true, atol=1e-12)
        assert 1e-3 < found.reduced_error == found.errors.max() <= 2.5e-3
    assert sweep(tank(), RANGES, TIMES, 10).reduced_error is None


def test_a_second_sweep_to_the_same_file_is_refused_while_the_first_runs(tmp_path):
    path, refusals = tmp_path / "curves.nc", []

    def second(task, done, total):
        with ThreadPoolExecutor(1) as other:
            attempt = other.submit(sweep, tank(8.0), RANGES, TIMES, 3, path=path, overwrite=True)
            refusals.append(str(attempt.exception()))

    sweep(tank(), RANGES, TIMES, 3, path=path, progress=second)
    assert refusals and all("Another run is writing" in refusal for refusal in refusals)
    assert load_curves(path).parameters == {"breaks": 9}
