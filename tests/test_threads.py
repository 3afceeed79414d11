import threading

import jax
import jax.numpy as jnp
import pytest

from bt_jax.runtime.threads import side_by_side


def test_items_run_together_and_come_back_in_order():
    meeting = threading.Barrier(3, timeout=30)

    def work(item):
        meeting.wait()
        return 2 * item

    assert list(side_by_side(work, range(9), 3)) == list(range(0, 18, 2))


def test_a_failure_comes_in_its_turn_and_little_is_started_after_it():
    started = []
    results = side_by_side(lambda item: started.append(item) or 1 / (3 - item), range(99), 2)
    assert [next(results) for _ in range(3)] == [1 / 3, 1 / 2, 1]
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert max(started) == 4


def test_the_threads_take_the_callers_settings():
    with jax.enable_x64(False):
        assert next(side_by_side(jnp.ones, [1], 2)).dtype == jnp.float32
