"""The failures that users can act on. Each message names the cause and the remedy."""

import difflib
from collections.abc import Iterable


class BtJaxError(Exception):
    """Base of every error that the package raises on purpose."""


class InputError(BtJaxError, ValueError):
    """An image, table, setting or parameter that cannot be used as given."""


class BlockedError(InputError):
    """A medium that no fluid can pass."""


class SolveError(BtJaxError, RuntimeError):
    """A computation that did not reach its tolerance."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name outside `known`, which suggests the nearest one."""
    by_lower_case = {option.lower(): option for option in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
    return InputError(
        f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(by_lower_case.values())}."
    )
