import os
import subprocess
import sys

import pytest

from bt_jax.io import cache
from bt_jax.io.files import atomic


def test_a_failed_write_leaves_the_earlier_file_alone(tmp_path):
    path = tmp_path / "result.csv"
    path.write_text("earlier")
    with pytest.raises(OSError, match="full"), atomic(path) as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_the_cache_drops_its_oldest_files_and_can_be_off(tmp_path, monkeypatch):
    monkeypatch.setenv("BT_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_CAPACITY", 15)
    folder = cache.cache_folder("flows")
    for age in range(4):
        (folder / str(age)).write_bytes(bytes(10))
        os.utime(folder / str(age), (0, 1000 - age))
    assert sorted(file.name for file in cache.cache_folder("flows").iterdir()) == ["0", "1"]
    monkeypatch.setenv("BT_JAX_CACHE", "off")
    assert cache.cache_folder("flows") is None


def test_a_folder_in_the_cache_does_not_stop_its_pruning(tmp_path, monkeypatch):
    monkeypatch.setenv("BT_JAX_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_CAPACITY", 5)
    folder = cache.cache_folder("compiled")
    for age, name in enumerate(["new", "folder", "old"]):
        (folder / name).mkdir() if name == "folder" else (folder / name).write_bytes(bytes(10))
        os.utime(folder / name, (0, 1000 - age))
    assert {file.name for file in cache.cache_folder("compiled").iterdir()} == {"new", "folder"}


DAMAGED_TWICE = """
import sys, pathlib, jax
from bt_jax.io.cache import keep_programs
keep_programs()
hits = []
jax.monitoring.register_event_listener(lambda event, **_: hits.append("cache_hits" in event))
def read_from_disk():
    jax.clear_caches(), hits.clear()
    assert float(jax.jit(lambda x: 2 * x)(1.0)) == 2
    return any(hits)
assert not read_from_disk()
(entry,) = pathlib.Path(sys.argv[1]).glob("*lambda*")
entry.write_bytes(entry.read_bytes()[:99])
assert not read_from_disk() and read_from_disk()
entry.unlink(), (entry / "inner").mkdir(parents=True)
assert not read_from_disk() and read_from_disk()
"""


def test_a_damaged_compiled_program_is_replaced_without_a_word(tmp_path):
    environment = os.environ | {"BT_JAX_CACHE": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, "-c", DAMAGED_TWICE, tmp_path / "compiled"]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0 and "Warning" not in ended.stderr, ended.stderr
