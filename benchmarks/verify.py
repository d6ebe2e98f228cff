"""Verifying, comparing and stamping, beside auditwheel and the work that they cannot avoid.

`python -m benchmarks.verify scipy` only sets `verify` of scipy beside auditwheel, in a minute.
"""

import compileall
import hashlib
import random
import statistics
import struct
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from zlib_ng import zlib_ng

import orchestrator
from benchmarks.measure import (
    CACHE,
    NIGHTWHEEL,
    call,
    cpu_seconds,
    figure,
    in_turns,
    peak_megabytes,
    ratio,
    seconds,
)
from orchestrator.runner.acceptance.stamp import stamp
from orchestrator.verify.archive import format_hash
from orchestrator.verify.wheel import verify_wheel
from tests.support.binaries import elf
from tests.support.wheels import make_wheel

LIBRARY_BYTES = 2 << 30


def published(name: str, version: str, python: str) -> Path:
    pattern = f"{name}-{version}-*.whl"
    if not any(CACHE.glob(pattern)):
        choice = ["--only-binary=:all:", f"--python-version={python}", "--no-deps", "-d", CACHE]
        choice += ["--platform=manylinux2014_x86_64", "--platform=manylinux_2_28_x86_64"]
        call(sys.executable, "-m", "pip", "download", *choice, f"{name}=={version}")
    return next(CACHE.glob(pattern))


def inflate_and_hash(wheel: Path) -> None:
    """The least that any verifier does: no CRC, no headers compared, nothing parsed."""
    data = memoryview(wheel.read_bytes())
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            start = (
                entry.header_offset
                + 30
                + sum(struct.unpack_from("<HH", data, entry.header_offset + 26))
            )
            stored = data[start : start + entry.compress_size]
            hashlib.sha256(zlib_ng.decompress(stored, -15) if entry.compress_type else stored)


def large_wheel(folder: Path) -> Path:
    head = elf()
    block = random.Random(0).randbytes(1 << 14) * 64
    chunks = [head, *[block] * (LIBRARY_BYTES // len(block))]
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    line = f"large.so,{format_hash('sha256', digest.digest())},{sum(map(len, chunks))}\n"
    wheel = make_wheel(folder, tag="py3-none-manylinux2014_x86_64", record=lambda text: line + text)
    with (
        zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("large.so", "w", force_zip64=True) as member,
    ):
        member.writelines(chunks)
    return wheel


def wall_and_cpu(*command: object, repeat: int, codes: tuple[int, ...] = (0,)) -> list[float]:
    """A command's median wall time, and its median CPU time with all threads together."""
    runs = []
    for _ in range(repeat):
        start = time.perf_counter()
        cpu = cpu_seconds(lambda: call(*command, codes=codes))
        runs.append((time.perf_counter() - start, cpu))
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def speed(wheel: Path) -> None:
    # An installed package has its bytecode, as the peer does; a checkout may not.
    compileall.compile_dir(Path(orchestrator.__file__).parent, quiet=1)
    own = wall_and_cpu(*NIGHTWHEEL, "verify", wheel, repeat=5)
    peers = wall_and_cpu(sys.executable, "-m", "auditwheel", "show", wheel, repeat=3)
    for clock, ours, peer in zip(("wall", "CPU"), own, peers, strict=True):
        ratio(f"verify scipy, {clock} time, over auditwheel show", ours, peer, 0.04)
    times = in_turns(lambda: verify_wheel(wheel), lambda: inflate_and_hash(wheel), 5)
    ratio("verify scipy, no start-up, over one thread's inflate and hash", *times, 1.5)
    start = wall_and_cpu(*NIGHTWHEEL, "verify", "--help", repeat=5)[1]
    ratio("Its floor, start-up with inflate and hash, over auditwheel", start + times[1], peers[1])


def huge_library(wheel: Path) -> None:
    """Its needs lie in other wheels, which is a finding and changes nothing of the work."""
    times = in_turns(
        lambda: call(*NIGHTWHEEL, "verify", wheel, codes=(0, 1)), lambda: inflate_and_hash(wheel), 5
    )
    ratio("verify torch, with start-up, over one thread's inflate and hash", *times, 1)


def comparing(older: Path, wheel: Path) -> None:
    name = wheel.name.partition("-")[0]
    larger = max(older, wheel, key=lambda each: each.stat().st_size)
    commands = (*NIGHTWHEEL, "diff", older, wheel), (*NIGHTWHEEL, "verify", larger)
    times = [wall_and_cpu(*command, repeat=5, codes=(0, 1)) for command in commands]
    for clock, ours, floor in zip(("wall", "CPU"), *times, strict=True):
        ratio(f"diff two of {name}, {clock} time, over verify", ours, floor, 2)
    ours, floor = (peak_megabytes(*command) for command in commands)
    detail = f"{ours:.0f} MB over {floor:.0f} MB"
    figure(f"diff two of {name}, peak memory, over verify", ours / floor, at_most=2, detail=detail)


def stamping(wheel: Path, folder: Path) -> None:
    def repack() -> None:
        with (
            zipfile.ZipFile(wheel) as old,
            zipfile.ZipFile(folder / "repacked.zip", "w") as new,
        ):
            for entry in old.infolist():
                new.writestr(entry, old.read(entry))

    ours = seconds(
        lambda: stamp(wheel, folder, version="2.dev1", pins={}, build_number=1), repeat=5
    )
    ratio("stamp scipy, over repacking with zipfile", ours, seconds(repack))


def memory(folder: Path) -> None:
    peak = peak_megabytes(*NIGHTWHEEL, "verify", large_wheel(folder))
    figure("verify a wheel with a 2 GiB library: peak memory", peak, " MB", at_most=300)


def main(part: str = "") -> None:
    wheel = published("scipy", "1.15.3", "3.12")
    speed(wheel)
    if part == "scipy":
        return
    comparing(published("scipy", "1.15.2", "3.12"), wheel)
    huge_library(torch := published("torch", "2.14.1", "3.11"))
    comparing(published("torch", "2.14.0", "3.11"), torch)
    with tempfile.TemporaryDirectory() as folder:
        stamping(wheel, Path(folder))
        memory(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
