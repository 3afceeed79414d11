"""What can be computed again, kept between commands: solved flows and compiled programs."""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_CAPACITY = 2e9  # bytes in each folder


def cache_folder(name: str) -> Path | None:
    """A private folder under BT_JAX_CACHE or the user's cache; None if off or not writable."""
    chosen = os.environ.get("BT_JAX_CACHE")
    if chosen == "off":
        return None
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(chosen or home / "bt-jax") / name
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    _prune(folder)
    return folder if os.access(folder, os.W_OK) else None


@cache
def source_digest(*packages: str) -> str:
    """A hash of the imported packages' code, so that a changed solver meets no old result."""
    digest = hashlib.sha256()
    for package in packages:
        for file in sorted(Path(sys.modules[package].__path__[0]).glob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def _prune(folder: Path) -> None:
    """Remove the oldest files beyond the capacity. The newest always stays."""
    with suppress(OSError):  # another command may be pruning too
        files = sorted(folder.iterdir(), key=lambda file: -file.stat().st_mtime)
        held = 0
        for file in files:
            if held > _CAPACITY:
                file.unlink()
            else:
                held += file.stat().st_size
