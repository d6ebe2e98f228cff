"""No command, flag, key, JSON field or name of the API goes missing."""

import pytest

from tests.compatibility.surface import KINDS, snapshot_of


@pytest.mark.parametrize("kind", KINDS)
def test_the_snapshot_is_what_the_product_has(kind, tmp_path):
    promised = set(snapshot_of(kind).read_text(encoding="utf-8").splitlines())
    found = set(kind(tmp_path))

    assert not promised - found, f"users rely on these, which are gone: {sorted(promised - found)}"
    assert not found - promised, "these are new; run `python -m tests.compatibility.surface`"
