"""What all stored files share: locks, atomic writing, format versions and plain errors."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import metadata
from pathlib import Path

from filelock import FileLock, Timeout

from bt_jax.core.errors import BtJaxError, InputError

_FORMATS = {  # the suffixes by which people and programs know each
    "a table": (".csv", ".tsv", ".txt"),
    "NetCDF": (".nc",),
    "a NumPy archive": (".npz",),
    "a workbook": (".xlsx", ".xls"),
    "JSON": (".json",),
    "a picture": (".png", ".pdf", ".svg"),
}
_CHUNK = 2**20  # bytes read at a time


@contextmanager
def exclusive(path: str | Path) -> Iterator[None]:
    """Refuse `path` to other processes and threads until the block ends, or the process does."""
    target = Path(path).parent.resolve() / Path(path).name  # `atomic` replaces a link itself
    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(f".{target.name}.lock"), blocking=False, is_singleton=True)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing {path}. Wait for it, or choose another name."
        ) from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows removes no open file
                Path(lock.lock_file).unlink()
        lock.release()


def require_suffix(path: str | Path, suffix: str) -> None:
    """Refuse a name that promises another format than that of `suffix`."""
    kinds = {known: kind for kind, suffixes in _FORMATS.items() for known in suffixes}
    path, written = Path(path), kinds[suffix]
    if (promised := kinds.get(path.suffix.lower(), written)) != written:
        raise InputError(
            f"{path} would hold {written}, not {promised}. Name it {path.with_suffix(suffix).name}."
        )


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Give a temporary name that becomes `path` only once the block has written all of it."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """Remove what killed processes had begun to write to `path`."""
    for draft in path.parent.glob(f".{glob.escape(path.stem)}.[0-9]*{glob.escape(path.suffix)}"):
        draft.unlink(missing_ok=True)


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Report a missing file, or whatever a decoder raises on a damaged one, as an `InputError`."""
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path of the {kind}.")
    try:
        yield
    except (BtJaxError, MemoryError):
        raise
    except Exception as error:
        raise InputError(
            f"Cannot read the {kind} {path}: it is damaged or of another kind ({error})."
        ) from error


def count_lines(path: Path) -> int:
    """How many lines of a file are ended, without holding it in memory."""
    with path.open("rb") as file:
        chunks = iter(partial(file.read, _CHUNK), b"")
        return sum(max(chunk.count(b"\n"), chunk.count(b"\r")) for chunk in chunks)


def check_format(path: Path, found: int, supported: int) -> None:
    """Refuse a file that a later release wrote."""
    if found > supported:
        raise InputError(
            f"{path} has format {found}, and this bt_jax reads up to {supported}. Upgrade bt_jax."
        )


def versions() -> dict[str, str]:
    """The releases that a result depends on."""
    return {name: metadata.version(name) for name in ("bt-jax", "jax", "numpy")}
