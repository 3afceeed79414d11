"""Read a measured curve from a table as a laboratory saved it. Nothing ambiguous is guessed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bt_jax.core import sizes
from bt_jax.core.errors import InputError
from bt_jax.core.units import converted, is_quantity
from bt_jax.io import cells, headings
from bt_jax.io.cells import DAY, Row
from bt_jax.io.files import count_lines, reading
from bt_jax.io.headings import Stated
from bt_jax.io.layout import Layout

_SET_FEED = "Set `feed_concentration`, in the file's unit (1 keeps the values)."
_SET_ZERO = 'Set `time_zero` to when the feed started: a time, "first", a note row\'s text, or 0.'


@dataclass(frozen=True)
class MeasuredCurve:
    """Seconds since the feed started, the values at those times, and what the reader did."""

    times: np.ndarray
    values: np.ndarray
    notes: list[str]

    def scaled(self, values: np.ndarray, how: str) -> "MeasuredCurve":
        return MeasuredCurve(self.times, values, [f"{self.notes[0]} {how}.", *self.notes[1:]])


def read_curve(path: str | Path, **options: Any) -> MeasuredCurve:
    """Read shares of the feed from text or an xlsx workbook. An error asks for any option needed.

    The options are the [reading keys](case-file.md#reading-keys), such as `time_unit="min"`.
    """
    with (reader := Reader(**options)).opened(path) as table:
        clocks = table.clocks(reader.time_column)
        c = table.signal(reader.concentration_column, clocks)
        stated = table.unit(c, headings.SIGNALS, headings.CONCENTRATION, reader.value_unit)
        curve = reader.series(table, table.axis(c, clocks), c, stated)
        return reader.shares(curve, table.names[c], stated)


@dataclass(frozen=True)
class Reader:
    """The reading keys, and the steps that they steer."""

    time_column: str | int | None = None
    concentration_column: str | int | None = None
    time_unit: str | None = None
    value_unit: str | None = None
    time_zero: float | str | None = None
    time_format: str | None = None
    feed_concentration: float | str | None = None
    pore_volume: float | None = None
    flow_rate: float | None = None
    lines: tuple[int, int] | None = None
    sheet: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    @contextmanager
    def opened(self, path: str | Path) -> Iterator[Layout]:
        """The table in a file, which errors in the block name."""
        with reading(path := Path(path), "table"):
            try:
                sizes.ROWS.require(count_lines(path))
                rows, delimiter = cells.read_rows(path, self.encoding, self.delimiter, self.sheet)
                first, last = self.lines or (1, np.inf)
                yield Layout([row for row in rows if first <= row.line <= last], delimiter)
            except ValueError as error:  # our own, and those of dates that do not parse
                raise InputError(f"In {path}: {error}") from None

    def series(self, table: Layout, t: int, c: int, unit: Stated) -> MeasuredCurve:
        """Column `c`, in its own unit, against the seconds since the feed started."""
        stated, zero = table.unit(t, ("s", "L"), headings.TIME, self.time_unit), self.time_zero
        data = table.points(t, c, marked := isinstance(zero, str))  # the start may lack its value
        plain = bool(cells.is_number(data[0].cell(t))) and not self.time_format
        percent = {c: str(unit.unit) == "percent"} | ({t: False} if plain else {})
        values, *counts = cells.numbers(data, percent, self.decimal, table.delimiter == ",")
        size = self._seconds(stated) if plain or stated.unit else 1.0
        times, zero = (size * counts[0], zero) if plain else self._clock(data, t, size)
        order = _order(times, data, t, plain and headings.TIME.search(table.names[t]))
        first = times.min()  # A run seldom starts late, least of all within a day's hours.
        late = first > (3 if size >= 3600 and first < DAY else 20) * np.ptp(times)
        if first and (late or not plain or headings.TIME_OF_DAY.search(table.headings[t])):
            if zero is None or not (plain or marked or (zero == 0 and first < 1000 * DAY)):
                raise data[order[0]].error(f"looks like a reading of a clock. {_SET_ZERO}", t)
            if zero and plain and not stated.text:
                raise data[0].error('could count seconds, or days. Set `time_unit`, as to "d".', t)
        lines, kept = {data[i].line: times[i] for i in order}, order[~np.isnan(values[order])]
        times -= _start(zero, table.rows, lines) if isinstance(zero, str) else (zero or 0) * size
        how = f"read as {stated.text!r}" if stated.text else "assumed to be seconds"
        notes = table.notes([data[i] for i in kept], t, c, f" Times are {how}." * plain)
        return MeasuredCurve(times[kept], values[kept], notes)

    def _clock(self, data: list[Row], t: int, lead: float) -> tuple[np.ndarray, Any]:
        """Clock times as seconds, and `time_zero`, in units of `lead` if it is one of them."""
        zero, texts = self.time_zero, [row.cell(t) for row in data]
        for i in range(0 if re.match(cells.DATE, texts[0]) else len(data[0].cells)):
            days = [row.cell(i).removesuffix(" 00:00:00") for row in data]  # as workbooks have them
            if re.fullmatch(cells.DATE, days[0]) and set(days) - {days[0], ""}:
                texts = [f"{day} {row.cell(t)}" for row, day in zip(data, days, strict=True)]
        texts += [zero] if isinstance(zero, str) and cells.is_value(zero) else []
        times, start = np.split(cells.clock_seconds(texts, lead, self.time_format), [len(data)])
        if times.max() < DAY:  # Midnight is a longer step back than a 12-hour clock makes at one.
            way = -1 if np.mean(np.diff(times) % DAY > DAY / 2) > 0.5 else 1
            times[1:] += way * DAY * (way * np.diff(times) < -0.55 * DAY).cumsum()
            start += DAY * np.round((times.min() - start) / DAY)
        return times, start[0] / lead if start.size else zero

    def _seconds(self, stated: Stated) -> float:
        """How many there are in a unit of the column of times."""
        if stated.text in ("", "as-is"):
            return 1.0
        if stated.unit is None:
            raise InputError(f"Unknown time unit {stated.text!r}. Set `time_unit`, as to 'min'.")
        if isinstance(stated.unit, str):
            size, need = self.pore_volume, "`pore_volume`, or a velocity that is known, not fitted"
        else:
            rate = self.flow_rate if stated.unit.is_compatible_with("L") else 1
            size, need = rate and (1 * stated.unit).to_base_units().m / rate, "a `flow_rate`"
        if not size:
            raise InputError(f"times in {stated.text} need {need}.")
        return size

    def shares(self, curve: MeasuredCurve, name: str, stated: Stated) -> MeasuredCurve:
        """A curve in the unit `stated`, under the heading `name`, as shares of the feed."""
        feed, words = self.feed_concentration, f"{name} {stated.text}"
        share = headings.SHARE.search(words) or headings.OUTLET.fullmatch(stated.text)
        named = share or not name or headings.CONCENTRATION.search(name)
        if isinstance(feed, str) and stated.unit is None:
            raise InputError("`feed_concentration` has a unit, so set `value_unit`.")
        if feed is not None:
            feed = converted("The feed", feed, stated.unit) if isinstance(feed, str) else feed
            if not 0 < feed < np.inf:
                raise InputError(f"`feed_concentration` must be positive, not {feed}.")
            return curve.scaled(curve.values / feed, f"Values are divided by {feed:g}")
        whole = 100 if named and str(stated.unit) == "percent" else 1
        if whole == 1 and stated.text and (stated.unit or not share or "10" in stated.text):
            raise InputError(f"the values are in {stated.text!r}. {_SET_FEED}")
        if (most := abs(curve.values).max() / whole) > 3 or (most < 1e-6 and not named):
            raise InputError(f"values of {most * whole:g} are no shares of the feed. {_SET_FEED}")
        how = f"read as {stated.text!r}" if whole > 1 else "assumed to be shares"
        return curve.scaled(curve.values / whole, f"Values are {how} of the feed")


def _order(times: np.ndarray, data: list[Row], t: int, may_sort: Any) -> np.ndarray:
    """The rows from the oldest on. A few steps back are a slip or another run, not a shuffle."""
    if not np.ptp(times):
        raise InputError(f"all times are equal in column {t + 1}. Set `time_column`.")
    back, order = np.flatnonzero(np.diff(times) < 0), np.arange(len(times))
    if len(back) == 0 or (np.diff(times) <= 0).all():
        return order[::-1] if len(back) else order
    if may_sort and len(back) > max(1, len(times) / 5) and len(set(times)) == len(times):
        return np.argsort(times)
    raise data[back[0] + 1].error("is earlier than the time before. Sort, or set `lines`.", t)


def _start(zero: str, rows: list[Row], times: dict[int, float]) -> float:
    """The seconds that `zero` names, given those of the lines with a time, from the oldest on."""
    first, *_, last = times
    notes = [row.line for row in rows if zero.lower() in row.text.lower() and not row.is_record()]
    later = [[t for i, t in times.items() if (i - line) * (last - first) >= 0] for line in notes]
    starts = [times[first]] if zero == "first" else [points[0] for points in later if points]
    if len(starts) != 1 and (starts or not is_quantity(zero)):
        raise InputError(f"`time_zero` = {zero!r} matches {len(starts)} note rows. {_SET_ZERO}")
    return starts[0] if starts else converted("`time_zero`", zero, "s")
