"""The files that a command will write: checked before its work, and its own until it ends."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path

from bt_jax.core.errors import InputError

_locks: ContextVar[ExitStack] = ContextVar("locks")


@contextmanager
def holding_claims() -> Iterator[None]:
    """The span of one command, at whose end every `claim` is given up."""
    with ExitStack() as locks:
        _locks.set(locks)
        yield


def claim(path: Path | None, force: bool, suffix: str | None = None) -> None:
    """Reserve a result's place, where it replaces none unasked. `suffix` names its format."""
    from bt_jax.io.files import exclusive, require_suffix

    if path is None:
        return
    require_writable(path)
    if suffix:
        require_suffix(path, suffix)
    _locks.get().enter_context(exclusive(path))
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or replace it with --force.")


def require_writable(path: Path) -> None:
    """Refuse a place where no file can be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"Cannot write in {folder}. Choose another place for {path.name}.")
