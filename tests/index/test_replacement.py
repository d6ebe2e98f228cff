import platform
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.tags import compatible_tags, cpython_tags

from orchestrator.index import lookup, tags
from orchestrator.model.target import Target
from tests.support.index import add, candidate, fetch, listed, target_of, version_of
from tests.support.installers import INSTALLERS, install

HERE = f"cp3{sys.version_info.minor}"
OLD_GLIBC = f"{HERE}-{HERE}-manylinux_2_17_{platform.machine()}"
NEW_GLIBC = f"{HERE}-{HERE}-manylinux_2_24_{platform.machine()}"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="installs manylinux wheels")
@pytest.mark.parametrize(
    ("old_tag", "new_tag", "stays_listed"),
    [
        (OLD_GLIBC, OLD_GLIBC, True),
        (OLD_GLIBC, NEW_GLIBC, True),
        (NEW_GLIBC, OLD_GLIBC, False),
        (OLD_GLIBC, "py3-none-any", False),
    ],
)
def test_pip_and_uv_choose_the_rebuild_under_a_pin(
    folder_store, tmp_path, old_tag, new_tag, stays_listed
):
    old = candidate(tmp_path, python=HERE, tag=old_tag)
    new = replace(candidate(tmp_path, python=HERE, tag=new_tag, build=1), reason='a <"fix">')
    add(folder_store, old)
    add(folder_store, new)
    yanked = {old.filename: f'replaced by {new.filename}: a <"fix">'} if stays_listed else {}
    assert listed(folder_store) == {new.filename: False, **yanked}
    assert fetch(f"{folder_store.url}files/{old.sha256}/{old.filename}") == old.origin.read_bytes()
    url = lookup.index_url(folder_store, None, "nightly", "cpu")
    for installer in INSTALLERS:
        installed = install(installer, tmp_path, url, f"core=={version_of(1)}")
        assert installed.run("import core; print(core.BUILD)") == "1"


def test_a_rebuild_replaces_only_its_own_target_and_variant(folder_store, tmp_path):
    others = add(
        folder_store,
        candidate(tmp_path, python="cp312", variant="cpu"),
        candidate(tmp_path, python="cp311", variant="cu130"),
        candidate(tmp_path, python="cp311", variant="cpu", night=2),
    )
    add(folder_store, candidate(tmp_path, python="cp311", variant="cpu"))
    others += add(folder_store, candidate(tmp_path, python="cp311", variant="cpu", build=1))
    assert live_files(folder_store, "Core") == set(others)


def test_a_lower_build_that_arrives_late_is_yanked_at_once(folder_store, tmp_path):
    [tenth] = add(folder_store, candidate(tmp_path, build=10))
    [second] = add(folder_store, candidate(tmp_path, build=2))
    assert listed(folder_store) == {tenth: False, second: f"replaced by {tenth}"}


def test_an_abi3_wheel_stays_until_all_its_targets_are_replaced(folder_store, tmp_path):
    abi3 = candidate(tmp_path, tag="cp311-abi3-manylinux_2_17_x86_64")
    add(folder_store, replace(abi3, targets=(target_of("cp311"), target_of("cp312"))))
    add(folder_store, candidate(tmp_path, python="cp311", build=1))
    assert abi3.filename in live_files(folder_store, "core")
    add(folder_store, candidate(tmp_path, python="cp312", build=1))
    assert listed(folder_store)[abi3.filename].startswith("replaced by")


def test_a_universal2_rebuild_leaves_the_arm64_target_alone(folder_store, tmp_path):
    def mac(arch, build):
        wheel = candidate(tmp_path, tag=f"cp311-cp311-macosx_11_0_{arch}", build=build)
        return replace(wheel, targets=(Target.parse(f"cp311-macosx_{arch}"),))

    names = add(folder_store, mac("arm64", 0), mac("universal2", 1))
    assert live_files(folder_store, "core") == set(names)


def test_the_next_build_number_is_above_every_file_of_the_target(folder_store, tmp_path):
    def following(python):
        return lookup.next_build_number(folder_store, "core", version_of(1), [target_of(python)])

    assert following("cp311") == 0
    add(folder_store, candidate(tmp_path, python="cp311"))
    assert (following("cp311"), following("cp312")) == (1, 0)
    add(folder_store, candidate(tmp_path, build=4))
    assert (following("cp311"), following("cp312")) == (5, 5)


_PLATFORMS = [
    "manylinux_2_28_x86_64",
    "manylinux_2_17_x86_64",
    "manylinux2014_x86_64",
    "manylinux_2_5_x86_64",
]
_WHEEL_TAGS = st.sampled_from(["py3-none-any", "py311-none-any"]) | st.builds(
    lambda python, platforms: f"{python}-{'.'.join(sorted(platforms))}",
    st.sampled_from(["cp312-cp312", "cp312-abi3", "cp39-abi3", "cp312-none", "py3-none"]),
    st.sets(st.sampled_from([*_PLATFORMS, "linux_x86_64"]), min_size=1, max_size=2),
)


@given(_WHEEL_TAGS, _WHEEL_TAGS, st.integers(0, 2))
def test_a_file_said_not_to_outrank_another_never_does(old_tag, new_tag, old_build):
    old = tags.parse(f"a-1-{old_build}-{old_tag}.whl")
    new = tags.parse(f"a-1-1-{new_tag}.whl")
    for newest in (0, 1, 3):
        manylinux = _PLATFORMS[newest:]
        for platforms in ([*manylinux, "linux_x86_64"], ["linux_x86_64", *manylinux]):
            order = [
                *cpython_tags((3, 12), ["cp312"], platforms),
                *compatible_tags((3, 12), "cp312", platforms),
            ]
            ranks = [
                (max(-order.index(tag) for tag in name.tags if tag in order), name.build)
                for name in (old, new)
                if name.tags & set(order)
            ]
            assert len(ranks) < 2 or ranks[0] < ranks[1] or tags.may_outrank(old, new)


def live_files(store, project):
    return {name for name, file in lookup.listed_files(store, project).items() if file.live}
