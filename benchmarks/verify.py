"""Verification and stamping, beside auditwheel and beside the work that they cannot avoid."""

import compileall
import hashlib
import random
import resource
import statistics
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

from zlib_ng import zlib_ng

import orchestrator
from benchmarks.measure import CACHE, NIGHTWHEEL, call, figure, peak_megabytes, seconds
from orchestrator.runner.stamp import stamp
from orchestrator.verify.recordfile import format_hash
from orchestrator.verify.wheel import verify_wheel
from tests.support.binaries import elf
from tests.support.wheels import make_wheel

SCIPY = "1.15.3"
LIBRARY_BYTES = 2 << 30


def scipy_wheel() -> Path:
    pattern = f"scipy-{SCIPY}-cp312-*.whl"
    if not any(CACHE.glob(pattern)):
        choice = ["--only-binary=:all:", "--python-version=3.12", "--platform=manylinux2014_x86_64"]
        call(
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            *choice,
            "-d",
            CACHE,
            f"scipy=={SCIPY}",
        )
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


def wall_and_cpu(*command: object, repeat: int) -> list[float]:
    """A command's median wall time, and its median CPU time with all threads together."""

    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    runs = []
    for _ in range(repeat):
        before = spent()
        runs.append((seconds(lambda: call(*command)), spent() - before))
    return [statistics.median(times) for times in zip(*runs, strict=True)]


def speed(wheel: Path) -> None:
    # An installed package has its bytecode, as the peer does; a checkout may not.
    compileall.compile_dir(Path(orchestrator.__file__).parent, quiet=1)
    own = wall_and_cpu(*NIGHTWHEEL, "verify", wheel, repeat=5)
    peers = wall_and_cpu(sys.executable, "-m", "auditwheel", "show", wheel, repeat=3)
    for clock, ours, peer in zip(("wall", "CPU"), own, peers, strict=True):
        figure(
            f"verify scipy, {clock} time: times faster than auditwheel show",
            peer / ours,
            at_least=25,
            detail=f"{ours:.2f} s and {peer:.1f} s",
        )
    ours = seconds(lambda: verify_wheel(wheel), repeat=5)
    floor = seconds(lambda: inflate_and_hash(wheel), repeat=5)
    detail = f"{ours:.2f} s and {floor:.2f} s"
    figure(
        "verify scipy, no start-up: over one thread's inflate and hash",
        ours / floor,
        at_most=1.5,
        detail=detail,
    )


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
    peer = seconds(repack)
    figure(
        "stamp scipy: times faster than repacking with zipfile",
        peer / ours,
        detail=f"{ours:.2f} s and {peer:.1f} s",
    )


def memory(folder: Path) -> None:
    peak = peak_megabytes(*NIGHTWHEEL, "verify", large_wheel(folder))
    figure("verify a wheel with a 2 GiB library: peak memory", peak, " MB", at_most=300)


def main() -> None:
    wheel = scipy_wheel()
    speed(wheel)
    with tempfile.TemporaryDirectory() as folder:
        stamping(wheel, Path(folder))
        memory(Path(folder))


if __name__ == "__main__":
    main()
