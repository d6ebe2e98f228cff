"""Whether an ELF binary was compiled for a newer processor than its platform's oldest.

A flag such as -march=native may come from anywhere, but on x86-64 it shows in the result. The
compiler then writes its commonest instructions in AVX's encoding throughout, whereas code that
chooses at run time first asks the processor.
"""

import re
from collections.abc import Iterable, Iterator

from orchestrator.verify.binaries.base import View

#: Flags that mean the processor of the machine that builds, for GCC, clang, rustc and Intel's.
NATIVE_FLAG = re.compile(r"-m(?:arch|cpu)=native\b|target-cpu=native\b|(?<!\S)(?:-|/Q)xHost\b")
#: Vector moves with the stack or a constant, and zeroing a register, after their prefix.
_COMMON = rb"(?:[\x10\x11\x28\x29\x6f\x7f](?:[\x04\x44\x84]\x24|[\x05\x0d]...\0)|[\x57\xef]\xc0)"
_SSE = re.compile(rb"\x0f" + _COMMON, re.DOTALL)
_AVX = re.compile(rb"\xc5(?:[\xf8-\xff]" + _COMMON + rb"|\xf8\x77)", re.DOTALL)
#: Its shifts, which are all that shows in code without vectors.
_BMI2 = re.compile(rb"\xc4[\x42\x62\xc2\xe2].\xf7[\xc0-\xff]", re.DOTALL)
#: `xgetbv`, and `cpuid` for one of the leaves that list features.
_ASKS = re.compile(rb"\x0f\x01\xd0|\xb8[\x01\x07]\0\0\0.{0,16}\x0f\xa2", re.DOTALL)
#: A function of another library that asks.
_ASKER = re.compile(rb"(?i)cpu_?(?:id|model|info|feat|cap|supp|has|flag)|avx")
#: The property GNU_PROPERTY_X86_ISA_1_NEEDED, with more than the baseline's bit.
_ISA_LEVEL = re.compile(rb"\x02\x80\0\xc0\x04\0\0\0[^\0\x01]")
_PIECE, _SAMPLES = 1 << 18, 8


def tuning(arch: str, sections: Iterable[tuple[str, View]]) -> str:
    """The sign that the code needs more than the platform promises, in words; empty for none."""
    found = dict(sections)
    if arch != "x86_64" or not (code := found.get(".text")):
        return ""
    sample = b"".join(_pieces(code, _SAMPLES))
    new = len(_AVX.findall(sample)) + len(_BMI2.findall(sample))
    # Libraries that were linked in, such as Rust's own, keep the old encoding.
    if not new or 16 * new <= len(_SSE.findall(sample)):
        return ""
    asks = (".dynstr" in found and _holds(found[".dynstr"], _ASKER)) or _holds(code, _ASKS)
    return "" if asks else "AVX or BMI2 instructions and no test of the processor"


def declares_level(sections: Iterable[tuple[str, View]]) -> bool:
    """Whether a note says that the code needs a level of x86-64 above the first."""
    return any(_holds(part, _ISA_LEVEL) for name, part in sections if name == ".note.gnu.property")


def _holds(view: View, pattern: re.Pattern[bytes]) -> bool:
    return any(map(pattern.search, _pieces(view)))


def _pieces(view: View, most: int | None = None) -> Iterator[bytes]:
    """The content in pieces that overlap a little: all, or `most` that are evenly spread."""
    step = max(_PIECE, -(-view.size // most)) if most else _PIECE
    return (view.peek(at, _PIECE + 32) for at in range(0, view.size, step))
