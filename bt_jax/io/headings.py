"""What the words of a table say of a column: what it holds, and in which unit."""

import re
import unicodedata
from collections import namedtuple

from bt_jax.core.units import parse_unit

SIGNALS = ("", "mol/L", "g/L", "mol/g", "mol", "V", "S/m", "Pa")  # what detectors report in
WORD = r"(?i)(?<![^\W_])(?:%s)(?![^\W_])"  # an underscore parts words too
TIME = re.compile(WORD % r"\w*(?:time|zeit)\w*|temps|tiempo|elapsed|pore.?vol\w*|pvs?|(?-i:^t)")
TIME_OF_DAY = re.compile(r"(?i)day.?frac|of.(the.)?day|midnight|clock")
CONCENTRATION = re.compile(WORD % r"[ck]on[cz]\w*|^c(?:out)?|^curve$|breakthrough")
SHARE = re.compile(WORD % r"c\w* ?/ ?c\w*|c_?c0|rel|relati\w*|norm\w*|feed|dimensionless|[-–1t]$")
OUTLET = re.compile(WORD % r"c?out|outlet|outflow|effluent|exit|downstream|after|aus|ablauf")
_FED = r"in(let|flow|fluent|j\w*|itial)|(?<!of )feed|upstream|before|source|stock|ein|zulauf"
INLET = re.compile(WORD % rf"c?in(?! +[^\s(\[])|^c_?0$|{_FED}")
DERIVED = re.compile(WORD % r"std\w*|sd|err\w*|sigma|unc\w*|fit\w*|model\w*|sim\w*")
CONDITION = re.compile(WORD % r"^(?:[tpq]|(temp|press|flow|dat[eu]|index)\w*|ph|#|(?-i:n|No\.?)$)")
_SPELLINGS = {  # that pint lacks, or takes for something else
    r"h+:m.*|std|stunden?|horas?|heures?": "h",
    r"m+(in)?:s.*|minut\w+": "min",
    r"tage?|jours?|d[ií]as?": "d",
    r"y|jahre?": "yr",
    r"([°ºo]|deg\w*)? ?(c|celsius)": "degC",
    r"pct|per.?cent\w*": "%",
    r"(vol|mol)\W*%|%\W*(vol|mol|v/v)\W*": "cmol/mol",
    r"ppm.?v": "ppm",
    r"ppb.?v?": "nmol/mol",
    r"m?a\.?u|cps|wt\W*%": "count",
}
_BRACKETS = re.compile(r"[(\[{<]\s*([^)\]}>]*[^\s)\]}>])\s*[)\]}>]")
_BREAK = re.compile(r"^|[\s_/,.:=-]+|(?<=[a-z]{3})(?=[A-Z])|(?=[%‰°])|(?<=^t)(?=min|sec|hr)")
_FACTOR = re.compile(r"[x×*·/] ?1(?:0+|e-?\d+)\b.*|\b1(?:0+ ?[x×*^]|000+ |e-?\d).*", re.I)
_FILLER = r"\d|stamp|rel|elapsed|exp|obs|meas|run|out|effluent|c[\d_o ]|cin"  # in a unit's place
_TAIL = re.compile(rf"(?i)(?:/|, |\bin |time_|(?-i:^t_)|(?=vol|\bbv\b))\s*(?!{_FILLER})(\S.*)")
_LOOSE = re.compile(r"[sShHdyKCMV%‰]|(?!(?i:time|conc\w*|in|as|ba|sr|c[/_]c.*|.*[a-z]0.*)$).{2,}")

# A unit as the file spells it; and pint's unit, or "pore-volumes", if it is of a kind sought.
Stated = namedtuple("Stated", ["text", "unit"], defaults=["", None])


def placed(text: str, kinds: tuple[str, ...]) -> Stated:
    """`text` as a unit that has the dimension of one of `kinds`."""
    plain = re.sub("_(per_)?", "/", unicodedata.normalize("NFKC", text).replace("−", "-"))
    plain = re.sub(r"(g|mol) ?(m?[lL]|[cd]?m3)$", r"\1/\2", plain.strip(" .()[]"))
    plain = next((v for k, v in _SPELLINGS.items() if re.fullmatch(k, plain, re.I)), plain)
    if "s" in kinds and re.fullmatch(r"pore.?vol\w*|pvs?", plain, re.I):
        return Stated(text, "pore-volumes")
    lower = plain if plain[-1:] in "aA" else plain.lower()  # Pa and mA are no parts of a year
    units = filter(None, map(parse_unit, (lower, plain) if plain[1:].isupper() else (plain, lower)))
    return Stated(text, next((u for u in units if any(map(u.is_compatible_with, kinds))), None))


def unit_in(heading: str, kinds: tuple[str, ...]) -> Stated:
    """The unit in "t (h)", "t/h", "t_h" or "Hours run"; else what stands where one would."""
    if factor := _FACTOR.search(heading):
        return Stated(factor[0].strip(" )]"))
    bracketed, rest = _BRACKETS.findall(heading), _BRACKETS.sub("", heading).strip()[-200:]
    loose = [rest[found.end() :] for found in _BREAK.finditer(rest) if rest not in [*"CySHMK"]]
    loose += re.findall(r"(?<![^\s_])(?:[^\W\d_]{3,}|%)(?![^\s_]| \d)", rest)
    found = (placed(text, kinds) for text in [*bracketed, *filter(_LOOSE.fullmatch, loose)])
    unplaced = Stated([*bracketed, *_TAIL.findall(rest), ""][0])
    return next((stated for stated in found if stated.unit), unplaced)


def unit_in_remark(remark: str, subject: str, kinds: tuple[str, ...]) -> Stated:
    """The unit in a line such as "column 1: time [h]", "Time unit;h" or "units: h, mg/L"."""
    if re.match(r"\W*([xy]\W?)?units?\b", remark, re.I):
        listed = (placed(word, kinds) for word in re.findall(r"[^\s,;=()\[\]]+", remark))
        return next((stated for stated in listed if stated.unit), Stated())
    remark = re.sub(r"(?i)[\W_]units?(?: is)?[\s:=,;]+([^\s,;(\[]+)", r" (\1)", remark.lstrip("# "))
    end = r"(?<=[)\]])|[,;\t]|\b(?:vs|versus|against|and|over|since|after|from)\b|$"
    found = re.search(rf"(?i)(?:{subject})(?P<says>.*?(?={end}))[\s:=,;]*\d?", remark)
    if not found or re.search(r"[\s:=,;]\d", remark[found.start("says") : found.end()]):
        return Stated()  # a setting, as in "Residence time (min): 12"
    stated = unit_in(found["says"], kinds)
    return stated if stated.unit or re.match(r" in |.*[(\[]", found["says"]) else Stated()
