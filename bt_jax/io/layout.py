"""Find the header, the columns and the rows of data among the rows of a laboratory's table."""

import re
from collections import Counter

from bt_jax.core.errors import InputError, unknown
from bt_jax.io import headings as says
from bt_jax.io.cells import Row, is_number, is_value
from bt_jax.io.headings import Stated

_KINDS = (*says.SIGNALS, "s", "L", "A", "K", "m/s")  # of the units that mark a row of units
_is_word = re.compile(r"(?i)(?!(#.*[!?]|#?n\W?[ad]\W?|nan|null|none)$|.*\d:\d\d|=)\W*[^\W\d]").match
_is_name = re.compile(rf"{says.TIME.pattern}|\w ?[(\[]").search  # and so no unit


class Layout:
    """A table's columns of numbers, by their index from 0, and the words that stand above them."""

    def __init__(self, rows: list[Row], delimiter: str) -> None:
        self.rows, self.delimiter = rows, delimiter
        if not (records := [row for row in rows if row.is_record()]):
            raise InputError("no row holds two numbers, without units. Is a `delimiter` needed?")
        counts = Counter(i for r in records for i, cell in enumerate(r.cells) if is_value(cell))
        filled = sorted(i for i, count in counts.items() if count >= min(2, len(records)))
        self.first = min(records, key=lambda row: any(_is_word(row.cell(i)) for i in filled))
        self.width = Counter(len(row.cells) for row in records).most_common(1)[0][0]
        names, units = self._header([row for row in rows if row.line < self.first.line], filled)
        self.header = names + units
        self.names = {i: " ".join(row.cell(i) for row in names).strip() for i in filled}
        self.units = {i: [row.cell(i) for row in units] for i in filled}
        for i, stated in self.units.items():
            stated += sorted({row.units[i] for row in records if row.units})
            stated += ["%"] * all("%" in row.cell(i) for row in records if is_value(row.cell(i)))
        self.headings = {i: " ".join([self.names[i], *self.units[i]]).strip() for i in filled}
        # Some instruments give each channel its own axis, under a heading that repeats.
        stems = {i: re.sub(r"[\W\d_]", "", row.cell(i)) for row in self.header for i in filled}
        axes = [i for i, stem in stems.items() if stem == stems[filled[0]] != ""]
        self.axes = axes if axes[1:] and not any(i + 1 in axes for i in axes) else []

    def _header(self, above: list[Row], filled: list[int]) -> tuple[list[Row], list[Row]]:
        """The rows of the columns' names, and those of their units."""
        heads = []
        for row in above:
            if self.delimiter == " " and len(row.cells) != self.width:  # only wider gaps part names
                parts = re.split(r"\s{2,}", row.text.lstrip("#%/! "))
                row = row._replace(cells=parts if len(parts) == self.width else [])
            cells = [row.cell(i) for i in filled if row.cell(i)]
            worded = 2 * len([*filter(is_value, cells)]) < len(cells)
            if cells[1:] and not is_value(cells[0]) and (worded or says.TIME.match(cells[0])):
                heads.append(row)
        heads = ([row for row in heads if not row.comment] or heads)[-3:]
        names = [row for row in heads if any(map(_is_name, row.cells))][-1:] or heads[-2:][:1]
        if names and len({names[0].cell(i) for i in filled}) < len(filled):  # alike, but for above
            names = [row for row in heads if row.line == names[0].line - 1] + names
        last = [r for r in above[-1:] if r.cells[1:] and not any(map(is_value, r.cells))]
        last = [r for r in last if any(says.placed(c, _KINDS).unit for c in r.cells)]  # as "min,"
        below = {row.line: row for row in last + heads if names and row.line > names[-1].line}
        return names, [below[line] for line in sorted(below)]

    def label(self, i: int) -> str:
        return f"column {i + 1}" + (f" ({self.headings[i]})" if self.headings[i] else "")

    def only(self, hits: list[int], what: str, key: str) -> int:
        """The one column among `hits`, or the question that settles it."""
        if len(hits) != 1:
            listing = "; ".join(map(self.label, self.names))
            raise InputError(f"which columns? Set `{key}` to {what}, counted from 1: {listing}.")
        return hits[0]

    def named(self, key: str | int) -> list[int]:
        """The columns with this heading, or at this position from 1."""
        if isinstance(key, int):
            return [key - 1] if key - 1 in self.names else []
        spelt = [*self.headings.items(), *((i, r.cell(i)) for i in self.names for r in self.header)]
        loosely = re.compile(rf"(?i){re.escape(key.strip())}\s*([(\[].*)?").fullmatch
        hits = {i for i, h in spelt if h == key} or {i for i, h in spelt if loosely(h)}
        if not hits and self.header:
            raise unknown("column", key, filter(None, self.names.values()))
        return sorted(hits)

    def clocks(self, key: str | int | None) -> list[int]:
        """The columns that `key` names, or else those that hold times, by the best evidence."""
        if key is not None:
            return self.named(key) or [self.only([], repr(key), "time_column")]
        hits = self.axes or [i for i, name in self.names.items() if says.TIME.search(name)]
        hits = hits or [i for i, text in self.headings.items() if says.unit_in(text, ("s",)).unit]
        hits = hits or [i for i in self.names if re.search(r"\d:\d", self.first.cell(i))]
        return [i for i in hits if is_number(self.first.cell(i))] or hits  # elapsed ones first

    def signal(self, key: str | int | None, taken: list[int]) -> int:
        """The column that `key` names, or the only one not `taken` that can be the outlet's."""
        if key is not None:  # a channel's name may stand over its axis
            hits = [i + (i in self.axes and isinstance(key, str)) for i in self.named(key)]
            return self.only(hits, repr(key), "concentration_column")
        free = {i: name for i, name in self.names.items() if i not in taken + self.axes}
        free = {i: name for i, name in free.items() if not says.CONDITION.search(name)}
        last = list(free)[-1:] if len(self.names) == 2 else []
        own = {
            i for i, n in free.items() if not says.INLET.search(n) and not says.DERIVED.search(n)
        }
        held = {i for i in own if says.CONCENTRATION.search(free[i])}
        out = {i for i in own if says.OUTLET.search(free[i])}
        best = held & out or held | out or last or (own if len(free) == 1 else [])
        return self.only([*best], "the outlet's", "concentration_column")

    def axis(self, column: int, hits: list[int], what: str = "the time") -> int:
        """The one among `hits` against which `column` was recorded."""
        if own := [i for i in self.axes if i < column][-1:]:
            hits, what = [i for i in own if i in hits], f"the axis of column {column + 1}"
        elif len(self.names) == 2 and not hits:
            hits = [i for i, n in self.names.items() if n == "T" or not says.CONDITION.search(n)]
        return self.only([i for i in hits if i != column], what, "time_column")

    def unit(self, i: int, kinds: tuple[str, ...], role: re.Pattern, key: str | None) -> Stated:
        """A column's unit by `key`, or by its heading, units rows and formats, or by remarks."""
        found = [says.placed(key, kinds) if key else says.unit_in(self.names[i], kinds)]
        found += [says.placed(t.strip("()[] "), kinds) for t in self.units[i] if t and not key]
        if not any(stated.text for stated in found):
            name, word = re.escape(self.names[i]) or "(?!)", role.pattern.removeprefix("(?i)")
            subject = rf"\bcol\w*\W*{i + 1}\b|\b{name}\b|{word}"
            remarks = {r.text[:200] for r in self.rows if not (r.is_record() or r in self.header)}
            found = [says.unit_in_remark(remark, subject, kinds) for remark in sorted(remarks)]
        units = {stated.unit: stated for stated in found if stated.unit}
        if len(units) > 1:
            return Stated(" or ".join(stated.text for stated in units.values()))
        return next((stated for stated in [*units.values(), *found] if stated.text), Stated())

    def points(self, t: int, c: int, gaps: bool = False) -> list[Row]:
        """The rows with a value in column `t` and, unless `gaps` may stay, in column `c`."""
        start = self.header[-1].line + 1 if self.header else self.first.line
        data = [r for r in self.rows if r.line >= start and not r.comment and self._timed(r, t, c)]
        data = [row for row in data if gaps or is_value(row.cell(c))]
        width = max((len(row.cells) for row in self.header), default=self.width)
        strict = self.delimiter == "," or max(self.names) >= width  # commas may be decimal marks
        for row in data:
            if strict and any(map(is_number, row.cells[width:])):
                raise row.error(f"has {len(row.cells)} cells: more cells than the header. Mend it.")
            if self.delimiter == " " and len(row.cells) < self.width:
                raise row.error(f"has {len(row.cells)} cells, not {self.width}. Correct it.")
        if sum(bool(is_value(row.cell(c))) for row in data) < 2:
            raise InputError(f"{self.label(c)} holds fewer than two points.")
        return data

    def _timed(self, row: Row, t: int, c: int) -> bool:
        """Whether a row has a time, and is no note. Something in between is an error."""
        heading = says.TIME.search(row.cell(t)) and says.CONCENTRATION.search(row.cell(c))
        if heading and all(row.cells != known.cells for known in self.header):
            raise row.error("starts another table. Choose one with `lines`.")
        for i, other in ((t, row.cell(c)), (c, row.cell(t))):
            if re.match("=[^=]", cell := row.cell(i)):
                raise row.error("is a formula with no stored value. Save it from a spreadsheet.", i)
            garbled = not is_value(cell) and re.match(r"\W*\d", cell)
            if garbled and (re.match(r"\W*\d", other) or not re.search(r"[^\W\d]{2}", cell)):
                raise row.error("is not a number. Correct it, or start the line with #.", i)
        return bool(is_value(row.cell(t)))

    def notes(self, data: list[Row], t: int, c: int, how: str) -> list[str]:
        used = {row.line for row in data + self.header}
        skipped = [row for row in self.rows if row.line not in used]
        notes = [f"Read {len(data)} points of {self.label(c)} against {self.label(t)}.{how}"]
        notes += [f"Skipped line {row.line}: {row.text[:60]}" for row in skipped[:10]]
        return notes + [f"Skipped {len(skipped) - 10} more lines."] * (len(skipped) > 10)
