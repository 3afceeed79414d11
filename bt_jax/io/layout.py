"""Find the header, the two columns and the rows of data among the rows of a laboratory's table."""

import re
from collections import Counter
from dataclasses import dataclass

from bt_jax.core.errors import InputError, unknown
from bt_jax.io.cells import DATE, Cell, Row, is_number, is_value

_NAMES = {
    "time": re.compile(r"time|zeit|temps|tiempo|elapsed|pore.?vol|^(t|pv)(\b|_)", re.I),
    "concentration": re.compile(r"conc|konz|^c(\b|_)|^curve$", re.I),
}


@dataclass(frozen=True)
class Columns:
    """The cells of a curve, the headings above them, and the rows that are not part of it."""

    times: list[Cell]
    concentrations: list[Cell]
    time_heading: str
    concentration_heading: str
    skipped: list[Row]
    choice: str


def find_columns(
    rows: list[Row], delimiter: str | None, time: str | int | None, concentration: str | int | None
) -> Columns:
    """The columns with the given names or positions (from 1), or the only two that can be meant."""
    records = [row for row in rows if row.is_record]
    if not records:
        raise InputError(
            "no row holds two numbers. It needs a column of times and one of concentrations, "
            "without units in the cells. If it has them, set `delimiter`."
        )
    counts = Counter(i for row in records for i, cell in enumerate(row.cells) if is_value(cell))
    filled = sorted(i for i, count in counts.items() if count >= min(2, len(records)))
    first = next((r for r in records if not any(_is_word(r.cell(i)) for i in filled)), records[0])
    width = Counter(len(row.cells) for row in records).most_common(1)[0][0]
    above = [_aligned(row, width, delimiter) for row in rows if row.line < first.line]
    header = [row for row in above if _heads(row, filled)][-2:]  # names, and perhaps units
    if plain := [row for row in header if not row.comment]:
        header = plain
    headings = {i: [row.cell(i) for row in header if row.cell(i)] for i in filled}

    t, c = _choose(headings, {"time": time, "concentration": concentration})
    by_position = isinstance(time, int) and isinstance(concentration, int) and delimiter != ","
    if header and not by_position and all(len(row.cells) <= filled[-1] for row in header):
        raise InputError(
            f"line {first.line} has more cells than the header. Give each column a heading. If "
            "commas are also its decimal marks, save it with semicolons between the columns."
        )
    data: list[Row] = []
    for row in rows:
        in_body = row.line > header[-1].line if header else row.line >= first.line
        if in_body and not row.comment and _holds_point(row, t, c, header):
            shifted = delimiter == " " and len(row.cells) < width
            split = delimiter == "," and any(map(is_number, row.cells[width:]))
            if shifted or split:
                raise Cell(row.line, row.text).error(
                    f"has {len(row.cells)} cells where the others have {width}. Correct it."
                )
            data.append(row)
    if len(data) < 2:
        raise InputError(f"columns {t + 1} and {c + 1} hold fewer than two points together.")
    used = {row.line for row in data + header}
    titles = [" ".join(headings[i]) for i in (t, c)]
    return Columns(
        times=_with_dates(data, t),
        concentrations=[Cell(row.line, row.cell(c)) for row in data],
        time_heading=" ".join([titles[0], *_stray_units(rows, first, header, t)]).strip(),
        concentration_heading=titles[1],
        skipped=[row for row in rows if row.line not in used],
        choice=f"time from {_label(t, headings)}, concentration from {_label(c, headings)}",
    )


def _stray_units(rows: list[Row], first: Row, header: list[Row], t: int) -> list[str]:
    """What the row above the data says of time, if it was too irregular to count as a header."""
    above = [row for row in rows if row.line < first.line][-1:]
    if not above or any(row.line == above[0].line for row in header):
        return []
    if header:
        return [cell for cell in [above[0].cell(t)] if len(cell.split()) == 1]
    return re.findall(r"(?:time|zeit|\bt)\s*[(\[/]\s*[^\W\d]+[)\]]?", above[0].text, re.I)[:1]


def _is_word(cell: str) -> bool:
    return bool(re.match(r"\W*[^\W\d]", cell)) and not _is_blank(cell)


def _is_blank(cell: str) -> bool:
    return bool(re.fullmatch(r"\W*|#.*[!?]|#?n\W?[ad]\W?|nan|null|none", cell, re.I))


def _heads(row: Row, filled: list[int]) -> bool:
    """Whether a row above the data could name its columns."""
    named = [row.cell(i) for i in filled if row.cell(i)]
    return len(named) > 1 and 2 * sum(map(is_value, named)) < len(named)


def _aligned(row: Row, width: int, delimiter: str | None) -> Row:
    """Where spaces separate, names with spaces in them count only if wider gaps part them."""
    if delimiter != " " or len(row.cells) == width:
        return row
    cells = re.split(r"\s{2,}", row.text.lstrip("#%/! "))
    return row._replace(cells=cells if len(cells) == width else [])


def _label(column: int, headings: dict[int, list[str]]) -> str:
    return f"column {column + 1}" + (f" ({' '.join(headings[column])})" if headings[column] else "")


def _choose(headings: dict[int, list[str]], wanted: dict[str, str | int | None]) -> tuple[int, int]:
    listing = "; ".join(_label(i, headings) for i in headings)
    chosen = {}
    for role, key in wanted.items():
        if key is None:
            hits = [i for i, names in headings.items() if any(map(_NAMES[role].search, names))]
        elif isinstance(key, int):
            hits = [key - 1] if key - 1 in headings else []
        else:
            spelt = {i: [*names, " ".join(names)] for i, names in headings.items() if names}
            hits = [i for i, names in spelt.items() if _fold(key) in map(_fold, names)]
            if not hits and spelt:
                raise unknown("column", key, [names[-1] for names in spelt.values()])
        if len(hits) == 1:
            chosen[role] = hits[0]
        elif key is not None:
            raise InputError(
                f"`{role}_column` = {key!r} is not exactly one column of numbers. Give a position, "
                f"counted from 1: {listing}."
            )
    if len(headings) == 2:
        spare = [i for i in headings if i not in chosen.values()]
        chosen |= dict(zip([role for role in wanted if role not in chosen], spare, strict=False))
    if len(set(chosen.values())) < 2:
        raise InputError(
            f"which columns hold the curve? Set `time_column` and `concentration_column`, each "
            f"to a heading or a position: {listing}."
        )
    return chosen["time"], chosen["concentration"]


def _fold(name: str) -> str:
    return " ".join(name.casefold().split())


def _holds_point(row: Row, t: int, c: int, header: list[Row]) -> bool:
    """Whether a row is a point, not a note or a gap. Something in between is an error."""
    time, concentration = row.cell(t), row.cell(c)
    if is_value(time) and is_value(concentration):
        return True
    repeated = any(row.cells == known.cells for known in header)
    if _NAMES["time"].search(time) and _NAMES["concentration"].search(concentration):
        if not repeated:
            raise Cell(row.line, row.text).error("starts another table. Choose one with `lines`.")
        return False
    for cell, other in ((time, concentration), (concentration, time)):
        garbled = not is_value(cell) and not _is_blank(cell) and re.match(r"\W*\d", cell)
        if garbled and (re.match(r"\W*\d", other) or not re.search(r"[^\W\d]{2}", cell)):
            raise Cell(row.line, cell).error(
                "is not a number. Correct it, or start the line with # to leave it out."
            )
    return False


def _with_dates(data: list[Row], t: int) -> list[Cell]:
    """The time cells, joined to a column of dates if they are clock times and the date changes."""
    for i in range(len(data[0].cells)):
        days = [row.cell(i).removesuffix(" 00:00:00") for row in data]  # as a workbook spells them
        changes = re.fullmatch(DATE, days[0]) and set(days) - {days[0], ""}
        if changes and ":" in data[0].cell(t) and not re.match(DATE, data[0].cell(t)):
            pairs = zip(data, days, strict=True)
            return [Cell(row.line, f"{day} {row.cell(t)}") for row, day in pairs]
    return [Cell(row.line, row.cell(t)) for row in data]
