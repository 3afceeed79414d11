"""Split a text file or a workbook into rows of cells, and read numbers and clock times."""

import csv
import datetime as dt
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bt_jax.core.errors import InputError, unknown

DATE = (
    r"(?:\d{1,4}[-/.](?:\d\d?|[A-Za-z]{3})[-/.]\d{1,4}"
    r"|(?:\d\d? [A-Z][a-z]{2,8}|[A-Z][a-z]{2,8} \d\d?,) \d{4})"
)
CLOCK = r"(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?(?:\s?([AaPp])\.?[Mm]\.?)?"
_GAPS = "'’\u00a0\u202f "  # between groups of three digits
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GAPS}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:[eEdD][-+]?\d+)?\s?%?"
    )
    for mark, other in (".,", ",.")
}
_MOMENT = re.compile(rf"(?:{DATE}[T, ]+)?{CLOCK}\s?(?:Z|[-+]\d\d:?\d\d)?|{DATE}")
# Where spaces separate, a date keeps its time and a name keeps its unit.
_WORD = re.compile(rf'"[^"]*"|(?:{DATE} )?{CLOCK}(?!\S)|\S+(?: [(\[][^)\]]*[)\]])?')
_COMMENT = re.compile(r"\s*(?:#(?![A-Z/0]+[!?A]|[\t;,])|%|//|!)+\s*")  # not #N/A, or a column "#"
_DELIMITERS = ("\t", ";", "|", " ", ",")


class Row(NamedTuple):
    """A line that is not empty, with its number from 1."""

    line: int
    cells: list[str]
    text: str
    comment: bool = False

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def is_record(self) -> bool:
        """Whether it could hold a time and a concentration."""
        return not self.comment and sum(map(is_value, self.cells)) > 1


class Cell(NamedTuple):
    """A cell's text, with its line for messages."""

    line: int
    text: str

    def error(self, complaint: str) -> InputError:
        return InputError(f"line {self.line}: {self.text!r} {complaint}")


def is_number(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return any(pattern.fullmatch(text) for pattern in _NUMBERS.values())


def is_value(text: str) -> bool:
    """Whether the text is a number, a clock time or a date."""
    return is_number(text) or bool(_MOMENT.fullmatch(text))


def read_rows(
    path: Path, encoding: str, delimiter: str | None, sheet: str | None
) -> tuple[list[Row], str | None]:
    """The rows of a file, and the delimiter between their cells (None in a workbook)."""
    if zipfile.is_zipfile(path):
        return _workbook_rows(path, sheet), None
    if delimiter is not None and len(delimiter) != 1:
        raise InputError(f"`delimiter` must be one character, not {delimiter!r}.")
    try:
        text = path.read_text(encoding=encoding)
    except (UnicodeError, LookupError):
        raise InputError(
            f"it is neither an xlsx workbook nor text in {encoding}. Save it as xlsx or UTF-8, "
            'or set `encoding`, for example to "cp1252" or "utf-16".'
        ) from None
    lines = [(n, line) for n, line in enumerate(text.split("\n"), start=1) if line.strip()]
    if delimiter is None:
        # A comma may be a decimal mark and a space may be padding, so both come last.
        sample = lines[:: 1 + len(lines) // 500]
        counts = {d: sum(_splits_well(line, d) for line in sample) for d in _DELIMITERS}
        delimiter = next(d for d in _DELIMITERS if counts[d] >= 0.7 * max(counts.values()))
    rows = [_split(*line, delimiter) for line in lines]
    return [row for row in rows if any(row.cells)], delimiter


def _splits_well(line: tuple[int, str], delimiter: str) -> bool:
    row = _split(*line, delimiter)
    stray_comma = delimiter == " " and any(
        c.endswith(",") or ("," in c and not is_value(c)) for c in row.cells
    )
    return row.is_record and not stray_comma


def _split(number: int, line: str, delimiter: str) -> Row:
    comment = _COMMENT.match(line)
    rest = line[comment.end() :] if comment else line
    if delimiter == " ":
        cells = [word.group().strip('"') for word in _WORD.finditer(rest)]
    else:
        cells = next(csv.reader([rest], delimiter=delimiter, skipinitialspace=True), [])
    return Row(number, [_tidy(cell) for cell in cells], line.strip(), bool(comment))


def _tidy(cell: str) -> str:
    return cell.strip().replace("−", "-")


def _workbook_rows(path: Path, sheet: str | None) -> list[Row]:
    import openpyxl

    sheets = {}
    with path.open("rb") as file:  # given a name, openpyxl would judge by its suffix
        for page in openpyxl.load_workbook(file, data_only=True).worksheets:
            table = [[_spelt(value) for value in row] for row in page.iter_rows(values_only=True)]
            sheets[page.title] = [
                Row(number, cells, " ".join(cells).strip(), bool(_COMMENT.match(cells[0] + ",")))
                for number, cells in enumerate(table, start=1)
                if any(cells)
            ]
    if sheet is not None:
        if sheet not in sheets:
            raise unknown("sheet", sheet, sheets)
        return sheets[sheet]
    filled = [name for name, rows in sheets.items() if any(row.is_record for row in rows)]
    if len(filled) > 1:
        raise InputError(f"several sheets hold numbers: {', '.join(filled)}. Set `sheet`.")
    return sheets[filled[0]] if filled else []


def _spelt(value: object) -> str:
    """A workbook's value as text that can be read in only one way."""
    if isinstance(value, dt.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(value, float) and re.fullmatch(r"-?\d+\.\d{3}", str(value)):
        return f"{value}0"
    return "" if value is None else _tidy(str(value))


def numbers(cells: Sequence[Cell], decimal: str | None) -> list[float]:
    """The cells' numbers, under the stated decimal mark or the only one that they allow."""
    if decimal not in (None, *_NUMBERS):
        raise unknown("decimal mark", decimal, _NUMBERS)
    fits = [[mark for mark in _NUMBERS if _NUMBERS[mark].fullmatch(cell.text)] for cell in cells]
    votes = [marks[0] for marks in fits if len(marks) == 1]
    mark = decimal or max(_NUMBERS, key=votes.count)
    other = ".,".replace(mark, "")
    for cell, marks in zip(cells, fits, strict=True):
        if mark not in marks:
            raise cell.error(f"is not a number with the decimal mark {mark!r}. Correct it.")
        two_readings = len(marks) == 2 and (other in cell.text or (mark in cell.text and not votes))
        if two_readings and not decimal:
            raise cell.error('could hold decimals or thousands. Set `decimal` to "." or ",".')
    plain = str.maketrans(f"{mark}dD", ".ee", f"{other}{_GAPS}%")
    return [float(c.text.translate(plain)) / (100 if "%" in c.text else 1) for c in cells]


def clock_seconds(cell: Cell, unit: str | None, time_format: str | None) -> float:
    """A clock time as seconds since midnight, or a date and time as seconds since 1970."""
    if not time_format and (clock := re.fullmatch(CLOCK, cell.text)):
        first, second, third, fraction, half = clock.groups()
        lead = int(first) % 12 + 12 * (half in "Pp") if half else int(first)
        part = float(f"0.{fraction[1:]}") if fraction else 0.0
        if third:
            return 3600 * lead + 60 * int(second) + int(third) + part
        if not half and unit not in ("h", "min"):
            raise cell.error('could be h:min or min:s. Set `time_unit` to "h" or "min".')
        return (60 * lead + int(second) + part) * (1 if unit == "min" and not half else 60)
    if not time_format and is_number(cell.text):
        raise cell.error("is a plain number among clock times. Write all times alike.")
    try:
        if time_format:
            moment = dt.datetime.strptime(cell.text, time_format)
        else:
            moment = dt.datetime.fromisoformat(cell.text)
    except ValueError:
        raise cell.error(
            f"is not a time in the form {time_format or '2024-12-31 23:59:59'}. Set "
            '`time_format`, for example to "%d/%m/%Y %H:%M:%S".'
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp()
