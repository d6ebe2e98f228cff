"""Write orchestrator/verify/symbol_lists again.

    python -m tests.verify.record_symbols LIBPYTHON...

The C libraries' names come from the `ziglang` package, which knows them for every processor. Give
the shared libraries of Linux CPythons with a GIL: for each minor version an early and the latest
release, and some from before 3.9, whose names were removed since.
"""

import re
import sys
import textwrap
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

from elftools.elf.elffile import ELFFile

from orchestrator.verify.system_libraries import LISTS

OLDEST = 9
#: glibc keeps these only for old binaries that ask for their version.
NOT_BY_NAME = re.compile(r"__\w+_finite")


def glibc(abilists):
    """The names in Zig's list of glibc's functions and objects."""
    data = iter(abilists.read_bytes())

    def text():
        return bytes(iter(data.__next__, 0)).decode()

    def skip_until(bit):
        while next(data) & 0x80 != bit:
            pass

    for read in (
        text,
        lambda: [next(data) for _ in range(3)],
        text,
    ):  # libraries, versions, targets
        for _ in range(next(data)):
            read()
    for numbers in (1, 2, 2):  # functions; objects and thread-local objects, which have a size
        name = ""
        for _ in range(next(data, 0) + 256 * next(data, 0)):
            name = name or text()
            yield name
            for _ in range(numbers):
                skip_until(0)
            name = "" if next(data) & 0x80 else name
            skip_until(0x80)


def cpython(libraries):
    """Names by the first and last minor version that has them."""
    minors = defaultdict(set)
    for library in libraries:
        major, minor = map(int, re.search(r"python(\d)\.(\d+)", library.name).groups())
        with library.open("rb") as file:
            for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols():
                if symbol["st_shndx"] != "SHN_UNDEF" and re.match(r"_?Py(?!Init_)", symbol.name):
                    minors[symbol.name] |= {minor} if (major, minor) >= (3, OLDEST) else set()
    spans = defaultdict(list)
    for name, found in minors.items():
        spans[min(found, default=1), max(found, default=0)].append(name)
    return dict(sorted(spans.items()))


def lines(names):
    return textwrap.fill(" ".join(sorted(set(names))), 100, break_long_words=False) + "\n"


def main(libraries):
    libc = Path(find_spec("ziglang").origin).parent / "lib" / "libc"
    musl = re.findall(
        r"^(?:\.globl|\.weak|WEAK\w*) (\w+)", (libc / "musl/libc.S").read_text(), re.M
    )
    names = (name for name in glibc(libc / "glibc/abilists") if not NOT_BY_NAME.fullmatch(name))
    (LISTS / "glibc.txt").write_text(lines(names))
    (LISTS / "musl.txt").write_text(lines(musl))
    spans = cpython(map(Path, libraries))
    text = "".join(f"# {first} {last}\n{lines(names)}" for (first, last), names in spans.items())
    (LISTS / "cpython.txt").write_text(text)


if __name__ == "__main__":
    main(sys.argv[1:])
