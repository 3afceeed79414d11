"""Read a measured curve from a table as a laboratory saved it. Nothing ambiguous is guessed."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bt_jax.core import sizes
from bt_jax.core.errors import InputError, unknown
from bt_jax.io.cells import Cell, clock_seconds, is_number, is_value, numbers, read_rows
from bt_jax.io.files import count_lines, reading
from bt_jax.io.layout import Columns, find_columns

_DAY = 86400.0
_SECONDS = {"as-is": 1.0, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": _DAY}
_SPELLINGS = {
    "pore-volumes": r"pore.?vol\w*|pvs?",
    "ms": r"ms|msec|milliseconds?",
    "min": r"mins?|minutes?",
    "h": r"h|hrs?|hours?",
    "d": r"d|days?",
    "s": r"s|secs?|seconds?",
}
_CONCENTRATION_UNIT = re.compile(
    r"(g|mol|eq)(\s?/\s?\w|[\s·.][mµμ]?[lL]\b)|\b(pp[mb]|[mµμun]M)\b|S/cm"
)


@dataclass(frozen=True)
class MeasuredCurve:
    """Seconds since the feed started, concentrations over the feed's, and what the reader did."""

    times: np.ndarray
    values: np.ndarray
    notes: list[str]


def read_curve(
    path: str | Path,
    *,
    time_column: str | int | None = None,
    concentration_column: str | int | None = None,
    time_unit: str | None = None,
    pore_volume: float | None = None,
    time_zero: float | str | None = None,
    time_format: str | None = None,
    feed_concentration: float | None = None,
    lines: tuple[int, int] | None = None,
    sheet: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> MeasuredCurve:
    """Read delimited text or an xlsx workbook. An error asks for any option that is needed.

    Args:
        path: The file. Its suffix does not matter.
        time_column: The heading of the column of times, or its position from 1.
        concentration_column: The same for the concentrations.
        time_unit: "ms", "s", "min", "h", "d" or "pore-volumes", which are turned into seconds; or
            "as-is". For clock times in two parts, the unit of the first.
        pore_volume: The time in which one pore volume passes.
        time_zero: When the feed started: a time as the file writes it, "first" for the first
            point, or the text of a note row for the point after it.
        time_format: A `strptime` format, for dates other than ISO 8601.
        feed_concentration: In the file's unit. Values are divided by it.
        lines: The first and last line to read, header included.
        sheet: The sheet of a workbook.
        delimiter: The character between cells; a space stands for any run of white space.
        decimal: "." or ",".
        encoding: Of a text file.
    """
    path = Path(path)
    with reading(path, "table"):
        try:
            sizes.ROWS.require(count_lines(path))
            rows, delimiter = read_rows(path, encoding, delimiter, sheet)
            rows = [row for row in rows if not lines or lines[0] <= row.line <= lines[1]]
            columns = find_columns(rows, delimiter, time_column, concentration_column)
            notes = [f"Read {len(columns.times)} points: {columns.choice}."]
            notes += [f"Skipped line {row.line}: {row.text[:60]}" for row in columns.skipped[:10]]
            if more := columns.skipped[10:]:
                notes.append(f"Skipped {len(more)} more lines, up to line {more[-1].line}.")

            count = len(columns.times)
            if time_format or not is_number(columns.times[0].text):
                values = numbers(columns.concentrations, decimal)
                times = _clock_times(columns, time_unit, time_zero, time_format, notes)
            else:
                both = numbers(columns.concentrations + columns.times, decimal)
                values = both[:count]
                times = _plain_times(columns, np.array(both[count:]), time_unit, time_zero)
                times *= _seconds_per_unit(columns.time_heading, time_unit, pore_volume, notes)
            return MeasuredCurve(times, _relative(columns, values, feed_concentration), notes)
        except InputError as error:
            raise InputError(f"In {path}: {error}") from None


def _plain_times(
    columns: Columns, times: np.ndarray, unit: str | None, zero: float | str | None
) -> np.ndarray:
    _check_order(columns, times)
    if times[0] > 20 * np.ptp(times):
        if zero is None:
            raise _no_zero(columns)
        if unit is None and zero != 0:
            raise columns.times[0].error(
                'could count seconds, or days as spreadsheets do. Set `time_unit` to "s" or "d".'
            )
    return times - (times[_marked(columns, zero)] if isinstance(zero, str) else zero or 0.0)


def _clock_times(
    columns: Columns, unit: str | None, zero: float | str | None, form: str | None, notes: list[str]
) -> np.ndarray:
    times = np.array([clock_seconds(cell, unit, form) for cell in columns.times])
    dated = times[0] > 100 * _DAY or times[0] < 0
    midnights = np.diff(times, prepend=times[0]) < -0.55 * _DAY  # more than a 12-hour clock drops
    if midnights.any() and not dated:
        notes.append(f"The clock passes midnight at line {columns.times[midnights.argmax()].line}.")
        times += _DAY * midnights.cumsum()
    _check_order(columns, times)
    if isinstance(zero, str) and is_value(zero):
        origin = clock_seconds(Cell(0, zero), unit, form)
        if not dated and abs(origin - times[0]) > _DAY / 2 > abs(abs(origin - times[0]) - _DAY):
            origin -= np.copysign(_DAY, origin - times[0])  # across midnight from the first point
        if abs(origin - times[0]) > 3650 * _DAY:
            raise InputError(
                f"write `time_zero` like the times, such as {columns.times[0].text!r}."
            )
        return times - origin
    if isinstance(zero, str):
        return times - times[_marked(columns, zero)]
    if times[0] == 0 or (zero == 0 and not dated):
        return times
    raise _no_zero(columns)


def _check_order(columns: Columns, times: np.ndarray) -> None:
    if not np.ptp(times):
        raise InputError(f"all times are equal ({columns.choice}). Set `time_column`.")
    back = np.flatnonzero(~(np.diff(times) >= 0))
    if back.size:
        raise columns.times[back[0] + 1].error(
            f"is earlier than the time before it ({columns.choice}). Sort the rows, choose one "
            "run with `lines`, or set `time_column`."
        )


def _no_zero(columns: Columns) -> InputError:
    return columns.times[0].error(
        "looks like a reading of a clock. Set `time_zero` to when the feed started: a time, "
        '"first", the text of a note row, or 0 if the times already count from there.'
    )


def _marked(columns: Columns, zero: str) -> int:
    """The index of the point that `zero` names."""
    last, after = columns.times[-1].line, 0
    if zero != "first":
        hits = [r.line for r in columns.skipped if zero.lower() in r.text.lower() and r.line < last]
        if len(hits) != 1:
            raise InputError(
                f"`time_zero` = {zero!r} matches {len(hits)} note rows before the last point, not "
                'one. Give the text of one, "first", or a time (without quotes if it is a number).'
            )
        after = hits[0]
    index = next(i for i, cell in enumerate(columns.times) if cell.line > after)
    for row in columns.skipped:
        damaged = not row.comment and any(map(is_value, row.cells))
        if damaged and after < row.line == columns.times[index].line - 1:
            raise Cell(row.line, row.text).error(
                "may be the start, but is not a whole point. Give `time_zero` as a time."
            )
    return index


def _seconds_per_unit(
    heading: str, unit: str | None, pore_volume: float | None, notes: list[str]
) -> float:
    factors = _SECONDS | {"pore-volumes": pore_volume or np.nan}
    words = heading.lower().replace("_", " ")
    named = next((u for u, form in _SPELLINGS.items() if re.search(rf"\b({form})\b", words)), None)
    if unit is None and named and not np.isclose(factors[named], 1):
        raise InputError(
            f'the heading {heading!r} names a unit. Set `time_unit` to "{named}" to turn the '
            'times into seconds, or to "as-is" if the model counts in that unit too.'
        )
    if unit is None and not named and re.search(r"[(\[]\s*[^\W\d]+\s*[)\]]", heading):
        raise InputError(
            f"the heading {heading!r} seems to name a unit. Set `time_unit` to one of "
            f'{", ".join(factors)}; "as-is" if the model counts in that unit too.'
        )
    if unit is None:
        return 1.0
    if unit not in factors:
        raise unknown("time unit", unit, factors)
    if not factors[unit] > 0:
        raise InputError(
            "pore volumes need a velocity that is known, not fitted, or `pore_volume`: the time "
            "in which one passes."
        )
    if named and unit not in (named, "as-is"):
        notes.append(f"Times were read in {unit}, though their heading is {heading!r}.")
    return factors[unit]


def _relative(columns: Columns, values: list[float], feed: float | None) -> np.ndarray:
    if feed is not None and not 0 < feed < np.inf:
        raise InputError(f"`feed_concentration` must be positive, not {feed}.")
    remedy = "Set `feed_concentration`, in the file's unit (1 keeps the values)"
    if feed is None and _CONCENTRATION_UNIT.search(columns.concentration_heading):
        raise InputError(f"the heading {columns.concentration_heading!r} names a unit. {remedy}.")
    for cell, value in zip(columns.concentrations, values, strict=True):
        if value in (-99, -999, -9999, -999.9, -99999) or not np.isfinite(value):
            raise cell.error("looks like a code for a missing value. Empty the cell.")
        if feed is None and abs(value) > 3:
            raise cell.error(f"is too large for a share of the feed. {remedy}, or correct it.")
    return np.array(values) / (feed or 1.0)
