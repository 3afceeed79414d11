"""A sweep on the workers of a Dask scheduler.

Each medium is one task that solves its flow, one that reduces its model, and one for each batch of
curves. The scheduler holds the medium, so it can have any of them redone when a worker dies.
"""

import logging
import pickle
import threading
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bt_jax.core.errors import BtJaxError, InputError
from bt_jax.core.model import Progress
from bt_jax.io.results import Curves
from bt_jax.sweeps.ledger import Ledger
from bt_jax.sweeps.work import Design, Job, Solver, batches

try:
    import cloudpickle
    import distributed
except ImportError:
    raise InputError("A scheduler needs Dask. Install bt-jax with its `dask` extra.") from None

_REDUCED_BATCH = 64  # curves in one task: a reduced one takes about as long as sending a task
_DEVICE = threading.Lock()  # one task at a time, however many threads a worker has


@contextmanager
def connect(
    scheduler: Any, jobs: dict[str, Job], design: Design, progress: Progress
) -> Iterator["Cluster"]:
    """Reach a scheduler by its address, its file or a client, and explain what goes wrong there."""
    with ExitStack() as stack:
        log = logging.getLogger("distributed.client")
        log.addFilter(_without_traceback)
        stack.callback(log.removeFilter, _without_traceback)
        given = isinstance(scheduler, distributed.Client)
        client = scheduler if given else stack.enter_context(_client(str(scheduler)))
        cluster = Cluster(client, jobs, design)
        stack.callback(cluster.release)
        try:
            if not client.nthreads():
                progress("Waiting for a worker", 0, 0)
            yield cluster
        except distributed.KilledWorker as error:
            raise BtJaxError(
                "One task has killed several workers in turn, most likely for lack of memory. "
                "See their logs. The same command goes on from what was saved."
            ) from error
        except Exception as error:
            lost = isinstance(error, CancelledError | distributed.comm.CommClosedError)
            if not lost and client.status == "running":
                raise
            raise BtJaxError(
                "The scheduler was lost, or it cancelled the work. Start it again: the same "
                "command goes on from what was saved."
            ) from error


def _without_traceback(record: logging.LogRecord) -> bool:
    return not record.exc_info


def _client(scheduler: str) -> Any:
    in_file = scheduler.endswith(".json")
    # Dask would wait for a missing file for ever, and start a cluster of its own for "".
    if not (Path(scheduler).is_file() if in_file else ":" in scheduler):
        raise InputError(
            f"{scheduler!r} is neither a scheduler's address, such as tcp://HOST:8786, nor a JSON "
            "file that `dask scheduler --scheduler-file` has written."
        )
    where = {"scheduler_file" if in_file else "address": scheduler}
    try:
        return distributed.Client(**where, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler} ({error}). Check that it is running."
        ) from error


class Cluster:
    """Runs a sweep's steps as Dask tasks, and enters their results as they arrive."""

    def __init__(self, client: Any, jobs: dict[str, Job], design: Design) -> None:
        self._client, self._jobs, self._design = client, jobs, design
        self._solvers: dict[str, Any] = {}
        self._running: dict[Any, tuple[str, Any]] = {}  # the medium and the rows of each future

    def plan(self, name: str) -> Curves:
        """What a job's model would be asked for."""
        return self._submit(_plan, self._solver(name)).result()

    def complete(self, ledger: Ledger) -> None:
        """Solve all that is pending, with about as many media in hand as there are workers."""
        waiting, tasks = ledger.unfinished, Counter[str]()
        self._solvers = {name: task for name, task in self._solvers.items() if name in waiting}
        finished = distributed.as_completed(loop=self._client.loop)

        def start(name: str, rows: Any, future: Any) -> None:
            self._running[future] = name, rows
            tasks[name] += 1
            finished.add(future)

        while waiting or self._running:
            while waiting and len(self._solvers) <= max(1, len(self._client.nthreads())):
                name = waiting.pop(0)
                self._solvers[name] = self._submit(_reduce, self._solver(name))
                start(name, None, self._submit(_plan, self._solvers[name]))
            future = next(finished)
            found, (name, rows) = future.result(), self._running.pop(future)
            if rows is None:
                place = self._beside(name) if waiting else {}
                size = 1 if found.reduced_error is None else _REDUCED_BATCH
                for batch in batches(ledger.begin(name, found), size):
                    start(name, batch, self._submit(_solve, self._solvers[name], batch, **place))
            else:
                ledger.record(name, rows, *found)
            tasks[name] -= 1
            if not tasks[name]:
                del self._solvers[name]

    def release(self) -> None:
        """Let the scheduler drop this sweep's tasks."""
        for future in (*self._running, *self._solvers.values()):
            future.release()

    def _solver(self, name: str) -> Any:
        if name not in self._solvers:
            # As bytes, which the scheduler passes on without making arrays of them.
            packed = cloudpickle.dumps((self._jobs[name], self._design))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")  # it is sent once
                self._solvers[name] = self._submit(_build, packed)
        return self._solvers[name]

    def _beside(self, name: str) -> dict[str, Any]:
        """Keep curves with their model: another worker would first have to compile it."""
        solver = self._solvers[name]
        holders = self._client.who_has([solver]).get(solver.key)
        return {"workers": list(holders), "allow_other_workers": True} if holders else {}

    def _submit(self, step: Callable[..., Any], *arguments: Any, **place: Any) -> Any:
        key = f"{step.__name__.strip('_')}-{uuid.uuid4().hex}"
        return self._client.submit(_on_device, step, *arguments, key=key, **place)


class _Parcel:
    """A solver that keeps its 64 bits on the way from one worker to another."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (cloudpickle.dumps(self.solver),)

    def __sizeof__(self) -> int:
        """What Dask weighs against the work when it moves tasks."""
        leaves = jax.tree.leaves((self.solver.full, self.solver.fast))
        return sum(getattr(leaf, "nbytes", 0) for leaf in leaves)


def _unpack(packed: bytes) -> _Parcel:
    with jax.enable_x64(True):
        return _Parcel(pickle.loads(packed))


def _on_device(step: Callable[..., Any], *arguments: Any) -> Any:
    with _DEVICE, jax.enable_x64(True):
        return step(*arguments)


def _build(packed: bytes) -> _Parcel:
    return _Parcel(Solver.of(*pickle.loads(packed)))


def _reduce(parcel: _Parcel) -> _Parcel:
    return _Parcel(parcel.solver.reduced())


def _plan(parcel: _Parcel) -> Curves:
    return parcel.solver.plan


def _solve(parcel: _Parcel, rows: Any) -> Any:
    return [np.array(part) for part in zip(*parcel.solver.solve(rows), strict=True)]
