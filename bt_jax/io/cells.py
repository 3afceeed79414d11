"""Split a text file or a workbook into rows of cells, and read the numbers in them."""

import csv
import datetime as dt
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from charset_normalizer import from_bytes
from dateutil.parser import parse

from bt_jax.core.errors import InputError, unknown

DAY, _UTC = 86400.0, dt.datetime(1900, 1, 1, tzinfo=dt.UTC)  # fills in what a time leaves out
_DAY = r"\d{1,4}[-/.](?:\d\d?|[A-Za-z]{3})[-/.]\d{1,4}|\d\d?\.? [A-Za-z]{3,9}\.?,? \d{4}"
DATE = rf"(?:[A-Z][a-z]{{2,8}},? )?(?:{_DAY}|[A-Za-z]{{3,9}}\.? +\d\d?(?:,? \d{{4}}|(?= \d+:)))"
CLOCK = r"(?:(\d+) days?,? )?(\d+):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?(?:\s?([AaPp])\.?[Mm]\.?)?"
DATED = rf"{DATE}(?:[T, ]+{CLOCK}\s?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?| \d{{4}})?)?"
_STAMP = rf"(?:{DATE} )?\d+(?:[-_/.:hm]\d+){{2,}}(s| [A-Z]+)?|\d{{8}}[-_T]\d+"  # by `time_format`
_GAPS = "'’\u00a0\u202f "  # between groups of three digits
_NUMBER = r"[-+]?((\d+|[1-9]\d{0,2}([%s]\d{3})+)([%s]\d*)?|[%s]\d+)([eEdD][-+]?\d+)?\s?%%?"
_NUMBERS = {mark: _NUMBER % (other + _GAPS, mark, mark) for mark, other in (".,", ",.")}
is_number = re.compile("|".join(_NUMBERS.values())).fullmatch  # under either decimal mark
is_value = re.compile("|".join([*_NUMBERS.values(), CLOCK, DATED, _STAMP, "=[^=].*"])).fullmatch
# Where spaces separate, a date keeps its time and a name keeps its unit.
_WORD = re.compile(rf'"[^"]*"|(?:{DATE} )?{CLOCK}(?!\S)|\S+(?: [(\[][^)\]]*[)\]])?')
_COMMENT = re.compile(r"\s*(?:[#%](?![A-Z/0]+[!?A]|[\t;,|])|//|!)+\s*")  # not #N/A, or a cell "%"
_LITERAL = re.compile(r'"([^"]*)"|\\(.)')  # text in a workbook's number format
_WRAPPED = re.compile(r'(?<![^,;\t\n])("[^"\n]*)\n([^"\n]*")(?=[,;\t\n])')  # a heading of two lines


class Row(NamedTuple):
    """A line that is not empty, with its number from 1, and the units in a workbook's formats."""

    line: int
    cells: list[str]
    text: str
    comment: bool = False
    units: tuple[str, ...] = ()

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def is_record(self) -> bool:
        return not self.comment and len([*filter(is_value, self.cells)]) > 1

    def error(self, why: str, i: int | None = None) -> InputError:
        return InputError(f"line {self.line}: {self.text if i is None else self.cell(i)!r} {why}")


def read_rows(path: Path, encoding: Any, delimiter: Any, sheet: Any) -> tuple[list[Row], str]:
    """The rows of a file, and the delimiter between their cells (none in a workbook)."""
    if zipfile.is_zipfile(path):
        return _workbook_rows(path, sheet), ""
    if delimiter is not None and len(delimiter) != 1:
        raise InputError(f"`delimiter` must be one character, not {delimiter!r}.")
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    found = from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=1)  # digits look messy
    if "\0" in (text := str(min(found, key=lambda x: x.encoding == "cp1252", default="\0"))):
        raise InputError("it is neither xlsx nor text. Save it as one of them, or set `encoding`.")
    text = re.sub(r"\r\n?", "\n", text.replace("\ufeff", ""))
    lines = list(enumerate(_WRAPPED.sub(r"\1 \2", text).split("\n"), start=1))
    if delimiter is None:  # A comma may be a decimal mark and a space padding, so both come last.
        sample = lines[:: 1 + len(lines) // 500]
        counts = {d: sum(_splits_well(_split(*line, d), d) for line in sample) for d in "\t;| ,"}
        delimiter = next(d for d in counts if counts[d] >= 0.7 * max(counts.values()))
    return [row for line in lines if any((row := _split(*line, delimiter)).cells)], delimiter


def _splits_well(row: Row, delimiter: str) -> bool:
    stray_commas = (c.endswith(",") or ("," in c and not is_value(c)) for c in row.cells)
    return row.is_record() and not (delimiter == " " and any(stray_commas))


def _split(number: int, line: str, delimiter: str) -> Row:
    comment = _COMMENT.match(line)
    rest = line[comment.end() if comment else 0 :].replace("−", "-")
    words = (word.group().strip('"') for word in _WORD.finditer(rest))
    fields = csv.reader([rest], delimiter=delimiter, skipinitialspace=True)
    cells = words if delimiter == " " else next(fields, [])
    return Row(number, [cell.strip() for cell in cells], line.strip(), bool(comment))


def _workbook_rows(path: Path, sheet: str | None) -> list[Row]:
    from openpyxl import load_workbook

    with path.open("rb") as file:  # given a name, openpyxl would judge by its suffix
        stored, typed = (load_workbook(file, data_only=only) for only in (True, False))
    sheets: dict[str, list[Row]] = {name: [] for name in stored.sheetnames}
    for page in stored.worksheets:
        formulas = [c.coordinate for row in typed[page.title] for c in row if c.data_type == "f"]
        computed = any(page[place].value for place in formulas)  # programs store nothing, or 0
        for number, row in enumerate(page if computed else typed[page.title], start=1):
            cells, units = zip(*map(_spelt, row), strict=True)
            text, comment = " ".join(cells).strip(), bool(_COMMENT.match(cells[0] + ","))
            sheets[page.title] += [Row(number, [*cells], text, comment, units)] if text else []
    if sheet is not None and sheet not in sheets:
        raise unknown("sheet", sheet, sheets)
    filled = [sheet] if sheet else [s for s in sheets if any(map(Row.is_record, sheets[s]))]
    if len(filled) > 1:
        raise InputError(f"several sheets hold numbers: {', '.join(filled)}. Set `sheet`.")
    return sheets[filled[0]] if filled else []


def _spelt(cell: Any) -> tuple[str, str]:
    """A workbook's cell as text that can be read in only one way, and the unit in its format."""
    value, form = cell.value, cell.number_format.split(";")[0]
    if isinstance(value, dt.datetime) and value.year == 1900:  # a time past 24 h
        value -= dt.datetime(1899, 12, 31)
    if type(value) not in (int, float):
        return "" if value is None else str(value).strip().replace("−", "-"), ""
    percent = "%" in _LITERAL.sub("", form)
    text = f"{100 * value:.15e}%" if percent else re.sub(r"(\.\d{3})$", r"\g<1>0", str(value))
    return text, "".join(map("".join, _LITERAL.findall(form))).strip()


def numbers(rows: list[Row], percent: dict[int, bool], decimal: Any, commas: bool) -> np.ndarray:
    """The columns in `percent`, with NaN in the gaps. Where it is false, "50%" is 0.5."""
    if decimal not in (None, *_NUMBERS):
        raise unknown("decimal mark", decimal, _NUMBERS)
    cells = [(row, i, row.cell(i)) for i in percent for row in rows]
    fits = [[mark for mark in _NUMBERS if re.fullmatch(_NUMBERS[mark], c[2])] for c in cells]
    votes = [marks[0] for marks in fits if len(marks) == 1] or ["."] * commas
    mark, other = (",", ".") if (decimal or max(_NUMBERS, key=votes.count)) == "," else (".", ",")
    found = np.full(len(cells), np.nan)
    plain = str.maketrans(f"{mark}dD", ".ee", f"{other}{_GAPS}%")
    for k, ((row, i, text), marks) in enumerate(zip(cells, fits, strict=True)):
        if marks[1:] and not decimal and (other in text or (mark in text and not votes)):
            raise row.error('could hold decimals or thousands. Set `decimal` to "." or ",".', i)
        if mark in marks:
            found[k] = float(text.translate(plain)) / (100 if "%" in text and not percent[i] else 1)
        elif is_value(text):
            raise row.error(f"is not a number with the decimal mark {mark!r}. Correct it.", i)
        if found[k] in (-99, -999, -9999, -999.9, -99999, np.inf, -np.inf):
            raise row.error("looks like a code for a missing value. Empty the cell.", i)
    return found.reshape(len(percent), -1)


def clock_seconds(texts: list[str], lead: float, form: str | None) -> np.ndarray:
    """Seconds since midnight, or with dates since 1900. `lead` is those in the 1 of 1:30."""
    if form:
        read = (dt.datetime.strptime(text, form) for text in texts)
        zoned = (moment.replace(tzinfo=moment.tzinfo or dt.UTC) for moment in read)
        return np.array([(moment - _UTC).total_seconds() for moment in zoned])
    days = [re.sub(CLOCK, "00:00", text, count=1) for text in texts]
    if odd := [t for t in texts if not re.fullmatch(CLOCK if days[0] == "00:00" else DATED, t)]:
        raise InputError(f"{odd[0]!r} is no time like the others. Mend it, or set `time_format`.")
    if days[0] == "00:00":
        return np.array([_clock(text, lead) for text in texts])
    clocks, readings = np.array([_clock(text, 3600) for text in texts]), {}
    for place in range(3):  # of the day among three numbers, which dateutil takes only as a hint
        found = {
            d: parse(d, default=_UTC, dayfirst=not place, yearfirst=place > 1) for d in {*days}
        }
        parts = ((d, n) for d in found for n in re.findall(r"(\d+)[-/.](\d+)[-/.](\d+)", d))
        if all(int(three[place]) == found[day].day for day, three in parts):
            times = clocks + [(found[day] - _UTC).total_seconds() for day in days]
            readings[np.diff(np.sort(times)).max() / DAY] = times  # by the longest pause
    # A log that runs through midnight tells the order, and nobody pauses for a year.
    if not readings or any(1 <= min(readings) < pause < 300 for pause in readings):
        raise InputError(f"which is the day in {texts[0]!r}? Set `time_format`, as to '%d/%m/%y'.")
    return readings[min(readings)]


def _clock(text: str, lead: float) -> float:
    days, first, second, third, fraction, half = (re.findall(CLOCK, text) or [6 * [""]])[0]
    if not (third or half or lead in (60, 3600)):
        raise InputError(f'{text!r} could be h:min or min:s. Set `time_unit` to "h" or "min".')
    hours = int(first) % 12 + 12 * (half in "Pp") if half else int(first or 0)
    count = (60 * hours + int(second or 0)) * 60 ** bool(third) + float(f"0{third}.{fraction[1:]}")
    return DAY * int(days or 0) + count * (1 if third or (lead == 60 and not half) else 60)
