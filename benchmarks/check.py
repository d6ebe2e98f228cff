"""A grid of 6 Pythons and 5 platforms for scipy: one `check`, beside uv asked cell by cell."""

import json
import os
import tempfile
from itertools import product

from uv import find_uv_bin

from benchmarks.measure import NIGHTWHEEL, call, figure, seconds
from orchestrator.network.index_settings import default_index

PYTHONS = ("3.9", "3.10", "3.11", "3.12", "3.13", "3.14")
#: Nightwheel's name for each platform, with the system version that uv's name stands for.
PLATFORMS = {
    "manylinux_2_28_x86_64": "x86_64-manylinux_2_28",
    "manylinux_2_28_aarch64": "aarch64-manylinux_2_28",
    "musllinux_1_2_x86_64": "x86_64-unknown-linux-musl",
    "macosx_14_0_arm64": "aarch64-apple-darwin",
    "win_amd64": "x86_64-pc-windows-msvc",
}
CELLS = list(product(PYTHONS, PLATFORMS))


def environment(cache: str) -> dict[str, str]:
    """Both tools get one index, and each a cache below `cache`. Python keeps its bytecode."""
    return os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPYCACHEPREFIX": f"{cache}/bytecode",
        "UV_DEFAULT_INDEX": default_index(),
        "UV_NO_CONFIG": "1",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_CACHE_DIR": f"{cache}/uv",
        "NIGHTWHEEL_CACHE_DIR": f"{cache}/nightwheel",
        "MACOSX_DEPLOYMENT_TARGET": "14.0",
    }


def ask_nightwheel(package: str, env: dict[str, str]) -> dict[tuple[str, str], dict]:
    """uv takes `3.9` for 3.9.0, so both are asked about the same late patch release."""
    axes = ["--python", ",".join(f"{python}.99" for python in PYTHONS)]
    axes += ["--platform", ",".join(PLATFORMS)]
    command = [*NIGHTWHEEL, "check", package, *axes, "--index", "default", "--json"]
    answer = json.loads(call(*command, codes=(0, 1, 3), env=env))
    return dict(zip(CELLS, answer["targets"], strict=True))


def uv_command(python: str, platform: str) -> list[str]:
    return [
        *(find_uv_bin(), "pip", "compile", "-", "--only-binary", ":all:", "--no-header"),
        *("--no-annotate", "--python", NIGHTWHEEL[0], "--python-version", f"{python}.99"),
        *("--python-platform", PLATFORMS[platform]),
    ]


def main() -> None:
    with tempfile.TemporaryDirectory() as cache:
        env = environment(cache)
        # pip compiles what it installs, so compiling is no part of a user's wait.
        call(*NIGHTWHEEL, "check", "six", "--no-cache", "--index", "default", env=env)

        def with_uv() -> None:
            for cell in CELLS:
                call(*uv_command(*cell), input="scipy", codes=(0, 1), env=env)

        for state, repeat in (("empty", 1), ("filled", 3)):
            ours = seconds(lambda: ask_nightwheel("scipy", env), repeat)
            theirs = seconds(with_uv, repeat)
            detail = f"check {ours:.2f} s, uv {theirs:.2f} s"
            what = f"scipy, {len(CELLS)} cells, {state} caches: faster than uv by"
            figure(what, theirs / ours, at_least=5, detail=detail)
        start_up = seconds(lambda: call(*NIGHTWHEEL, "check", "--help", env=env), 3)
    figure("Start-up, which is part of both figures", start_up, " s")


if __name__ == "__main__":
    main()
