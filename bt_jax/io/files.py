"""What all stored files share: atomic writing, format versions and plain errors."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from bt_jax.core.errors import BtJaxError, InputError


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


def check_format(path: Path, found: int, supported: int) -> None:
    """Refuse a file that a later release wrote."""
    if found > supported:
        raise InputError(
            f"{path} has format {found}, and this bt_jax reads up to {supported}. Upgrade bt_jax."
        )


def versions() -> dict[str, str]:
    """The releases that a result depends on."""
    return {name: metadata.version(name) for name in ("bt-jax", "jax", "numpy")}
