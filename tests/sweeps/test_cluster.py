"""A real Dask scheduler and two worker processes, all on loopback."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import dask
import distributed
import numpy as np
import pytest

from bt_jax import BtJaxError, InputError, Medium, load_curves, sweep, sweep_media
from tests.cli.running import refusal, run
from tests.surrogates.chain import Chain
from tests.sweeps.tank import RANGES, TIMES, Tank, tank

LOOPBACK = "127.0.0.1"
COLUMN = """
column = {length = 1, model = "equilibrium"}
parameters = {velocity = 1}
ranges = {dispersion = [0.1, 1]}
times = {start = 0.1, stop = 2, count = 20}
"""


def new_scheduler():
    return distributed.LocalCluster(
        n_workers=0, processes=True, host=LOOPBACK, dashboard_address=f"{LOOPBACK}:0"
    )


@pytest.fixture(scope="module")
def cluster():
    """The scheduler's address, a client, and the workers by process id."""
    with (
        new_scheduler() as scheduler,
        distributed.Client(scheduler, set_as_default=False) as client,
    ):
        address = scheduler.scheduler_address
        command = [sys.executable, "-m", "dask", "worker", address, "--nthreads=1", "--no-nanny"]
        command += [f"--host={LOOPBACK}", "--no-dashboard", f"--dashboard-address={LOOPBACK}:0"]
        workers = [subprocess.Popen(command, cwd=Path(__file__).parents[2]) for _ in range(2)]
        try:
            client.wait_for_workers(2, timeout=120)
            yield SimpleNamespace(address=address, client=client, pids={w.pid: w for w in workers})
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


def test_the_command_gives_the_curves_that_it_gives_alone(cluster, tmp_path):
    (case := tmp_path / "case.toml").write_text(COLUMN)
    cluster.client.write_scheduler_file(tmp_path / "scheduler.json")
    words = ["sweep", case, "--samples=9", "--out"]
    run(*words, tmp_path / "here.nc")
    run(*words, tmp_path / "there.nc", "--scheduler", tmp_path / "scheduler.json")
    here, there = (load_curves(tmp_path / name) for name in ("here.nc", "there.nc"))
    assert np.array_equal(here.curves, there.curves) and here.identity == there.identity
    case.write_text(COLUMN.replace("length = 1", "length = 2"))
    assert "identity" in refusal(*words, tmp_path / "here.nc", "--scheduler", cluster.address)


def test_media_begun_here_are_finished_there(cluster, tmp_path):
    media = {f"gap {n}": Medium(np.tile(np.arange(6) >= n, (3, 1)), 1.0) for n in range(6)}
    arguments = (lambda medium: tank(breaks=5 * medium.porosity), media, RANGES, TIMES, 5)

    def interrupt(task, done, total):
        if done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep_media(*arguments, path=tmp_path / "curves.nc", progress=interrupt)
    found = sweep_media(*arguments, path=tmp_path / "curves.nc", scheduler=cluster.client)
    for name, alone in sweep_media(*arguments).items():
        np.testing.assert_array_equal(found[name].curves, alone.curves)
        assert np.array_equal(found[name].status, alone.status)
    with pytest.raises(InputError, match="Did you mean 'rate'"):
        sweep(tank(), {"rat": (1, 2)}, TIMES, 2, scheduler=cluster.client)


def test_outputs_that_only_a_worker_knows_come_back(cluster):
    found = sweep(lambda: Chain(), times=TIMES, points={"k1": [1, 2]}, scheduler=cluster.client)
    assert found.outputs == Chain().outputs
    np.testing.assert_allclose(found.curves[1, :, 0], 2 / 3 * (1 - np.exp(-3 * TIMES)))


def test_a_worker_is_killed_midway_and_the_model_is_sent_once(cluster, tmp_path):
    log, sent, killed = tmp_path / "log", [], []

    def note(event):
        with log.open("a") as file:
            file.write(f"{event} {os.getpid()}\n")

    def pids(event):
        return [int(line.split()[1]) for line in log.read_text().splitlines() if event in line]

    class Slow(Tank):
        def solve(self, *arguments, **options):
            note("solved")
            deadline = time.monotonic() + 60
            while len(set(pids("solved"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.05)  # until the other worker has joined in
            time.sleep(0.02)
            return super().solve(*arguments, **options)

    def make():
        note("made")
        return Slow(tank().parameters)

    class Counted:
        def __reduce__(self):
            sent.append(1)
            return lambda: make, ()

    def kill(task, done, total):
        if done >= 10 and not killed:
            killed.append(pids("made")[0])
            cluster.pids[killed[0]].kill()

    found = sweep(Counted(), RANGES, TIMES, 40, scheduler=cluster.address, progress=kill)
    assert np.array_equal(found.curves, sweep(tank(), RANGES, TIMES, 40).curves)
    assert set(pids("solved")) == set(cluster.pids) and pids("solved")[-1] != killed[0]
    assert len(sent) == len(pids("made")) == 1


def test_a_scheduler_that_is_absent_or_lost_is_an_error(tmp_path):
    def attempt(scheduler, **options):
        sweep(tank(), RANGES, TIMES, 3, scheduler=scheduler, **options)

    for nowhere in "", tmp_path / "absent.json":
        with pytest.raises(InputError, match="neither"):
            attempt(nowhere)
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": 0.2}):
        deaf.bind((LOOPBACK, 0))
        with pytest.raises(InputError, match="Cannot reach"):
            attempt(f"tcp://{LOOPBACK}:{deaf.getsockname()[1]}")
    impatient = dask.config.set({"distributed.comm.timeouts.connect": 1})
    with impatient, new_scheduler() as scheduler, pytest.raises(BtJaxError, match="was lost"):
        attempt(scheduler.scheduler_address, progress=lambda *waiting: scheduler.close())
