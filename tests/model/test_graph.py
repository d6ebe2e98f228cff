from graphlib import CycleError

import pytest

from orchestrator.model.graph import needs_first, reachable


def test_a_walk_ends_on_a_cycle_and_leaves_out_what_it_cannot_reach():
    edges = {"a": "b", "b": "ca", "c": "", "d": "a"}
    assert reachable("a", edges.__getitem__) == set("abc")


def test_an_order_changes_only_where_a_need_comes_too_late():
    assert needs_first({"z": "", "y": "z", "a": ""}) == list("zya")
    assert needs_first({"z": "", "y": "x?", "x": "", "a": ""}) == list("zxya")


def test_a_cycle_has_no_order():
    with pytest.raises(CycleError):
        needs_first({"a": "b", "b": "a"})
