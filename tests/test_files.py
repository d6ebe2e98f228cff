"""What the caches on a machine have in common."""

import os
import time

import pytest

from orchestrator.system.files import trim_cache


@pytest.mark.parametrize(
    ("days", "most_bytes", "left"),
    [(9, 10**6, "abcd"), (2, 10**6, "ab"), (9, 25, "ab"), (9, 5, "a")],
)
def test_a_cache_loses_its_oldest_files_and_folders(tmp_path, days, most_bytes, left):
    for age, name in enumerate("abcd"):
        file = tmp_path / "d" / "inner" if name == "d" else tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(b"0123456789")
        os.utime(tmp_path / name, (time.time() - age * 86400 - 60,) * 2)

    trim_cache([tmp_path / "gone", *tmp_path.iterdir()], days, most_bytes)

    assert "".join(sorted(path.name for path in tmp_path.iterdir())) == left
