import os

import pytest

from bt_jax.runtime import machine

VERSION_2 = {
    "job/memory.max": "3000000",
    "job/step/memory.max": "max",
    "job/cpu.max": "250000 100000",
    "job/step/cpu.max": "max 100000",
    "other/memory.max": "1000",
}
VERSION_1 = {
    "memory/memory.limit_in_bytes": "9223372036854771712",
    "memory/job/step/memory.limit_in_bytes": "3000000",
    "cpu,cpuacct/cpu.cfs_quota_us": "-1",
    "cpu,cpuacct/cpu.cfs_period_us": "100000",
    "cpu,cpuacct/job/cpu.cfs_quota_us": "150000",
    "cpu,cpuacct/job/cpu.cfs_period_us": "50000",
}
CONTAINER = {"memory.max": "3000000", "cpu.max": "300000 100000"}  # its own group is the root


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", VERSION_2),
        ("4:memory:/job/step\n2:cpu,cpuacct:/job/step\n1:name=systemd:/", VERSION_1),
        ("0::/docker/abc", CONTAINER),
    ],
)
def test_the_tightest_limits_above_the_process_count(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "cgroup")
    assert machine.cores() == 64 and machine.memory() > 1e8
    for name, text in (files | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (machine.cores(), machine.memory()) == (3, 3_000_000)
