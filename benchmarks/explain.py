"""`explain` on huge logs, beside grep and a plain Python loop: python -m benchmarks.explain [MB]"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import NIGHTWHEEL, call, figure, peak_megabytes, seconds

ERROR = "src/last.c:2:25: error: 'widht' undeclared\n"
WORDS = "error:|undefined reference|no space left|killed|failed|not found|timed out"
LOOP = f"""
import re, sys
search = re.compile({WORDS!r}, re.I).search
print(sum(1 for line in open(sys.argv[1], errors="replace") if search(line)))
"""


def compiling(number: int) -> str:
    """What a verbose build prints for one file: every tenth has a warning, on GitHub."""
    includes = " ".join(f"-I/build/third_party/part{n}/include" for n in range(8))
    lines = [
        f"[{number}/9000] Building CXX object src/CMakeFiles/core.dir/op_{number}.cpp.o",
        f"/usr/bin/c++ {includes} -O3 -Wall -Werror=format -fPIC -c /build/src/op_{number}.cpp",
    ]
    if number % 10 == 0:
        lines += [
            f"/build/src/op_{number}.cpp:71:9: warning: unused variable \u2018error\u2019",
            "   71 |     int error = check(memory);",
            "      |         ^~~~~",
        ]
    return "".join(f"2026-12-25T03:00:01.1234567Z {line}\n" for line in lines)


def write(path: Path, unit: str, megabytes: int) -> None:
    with path.open("w", encoding="utf-8") as log:
        log.write("start\n")
        for _ in range(megabytes * 10**6 // len(unit)):
            log.write(unit)
        log.write("\n" + ERROR)


def explain(log: Path) -> None:
    answer = json.loads(call(*NIGHTWHEEL, "explain", log, "--json", cwd=log.parent))
    assert answer["cause"] == ERROR.strip(), answer


def peak(log: Path) -> float:
    return peak_megabytes(*NIGHTWHEEL, "explain", log, cwd=log.parent)


def compare(what: str, log: Path, small: Path) -> None:
    ours = seconds(lambda: explain(log))
    peers = {
        "grep -ciE": ("grep", "-ciE", WORDS, log),
        "a Python loop": (sys.executable, "-c", LOOP, log),
    }
    for name, command in peers.items():
        theirs = seconds(lambda command=command: call(*command))
        detail = f"{ours:.1f} s, {theirs:.1f} s"
        figure(f"explain, {what}: time over {name} with 7 words", ours / theirs, detail=detail)
    figure(f"explain, {what}: memory over a two-line log", peak(log) / peak(small), at_most=1.2)


def main(megabytes: int = 200) -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, log = Path(folder, "small.log"), Path(folder, "huge.log")
        write(small, "x", 0)
        figure("explain: start-up", seconds(lambda: explain(small), repeat=5), "s")
        write(log, "".join(map(compiling, range(1000))), megabytes)
        compare(f"{megabytes} MB", log, small)
        write(log, "one line without an end " * 1000, megabytes // 10)
        compare(f"a {megabytes // 10} MB line", log, small)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
