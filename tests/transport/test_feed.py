import numpy as np
import pytest

from bt_jax.core.errors import InputError
from bt_jax.core.feed import Feed


def test_a_table_is_zero_before_it_jumps_at_a_repeated_time_and_holds_its_end():
    feed = Feed.table([1, 3, 3, 4], [0.5, 1, 0, 0.25])
    times = np.array([0.5, 1, 2, 3, 3.5, 9])
    np.testing.assert_allclose(feed(times), [0, 0.5, 0.75, 0, 0.125, 0.25])
    np.testing.assert_allclose(feed.integral([1, 3, 6]), [0, 1.5, 2.125])
    lags = times[:, None] - feed.knots
    np.testing.assert_allclose(((lags >= 0) * (feed.jumps + feed.bends * lags)).sum(1), feed(times))


def test_named_feeds():
    feeds = [Feed.step(), Feed.pulse(2), Feed.washout()]
    assert [feed([-1, 1, 3]).tolist() for feed in feeds] == [[0, 1, 1], [0, 1, 0], [1, 0, 0]]
    assert [feed.jumps.tolist() for feed in feeds] == [[1], [1, -1], [-1]]
    assert [feed.identity for feed in feeds] == ["step", "pulse of 2 s", "washout"]


@pytest.mark.parametrize(
    ("times", "values"), [([0, 2, 1], [0, 1, 1]), ([-1, 1], [0, 1]), ([0], [np.nan]), ([], [])]
)
def test_bad_tables_are_refused(times, values):
    with pytest.raises(InputError, match="feed"):
        Feed.table(times, values)


def test_the_integral_of_a_long_table_at_many_times():
    times = np.linspace(0, 2, 100_000)  # all pairs would take 80 GB
    asked = np.append(-1, times + 1e-6)
    expected = np.where(asked < 2, np.maximum(asked, 0) ** 2 / 2, 2 * asked - 2)
    np.testing.assert_allclose(Feed.table(times, times).integral(asked), expected, rtol=1e-10)
