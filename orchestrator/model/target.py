"""What a wheel is built for: a Python, a platform and a variant."""

import platform as _platform
import re
import sys
from dataclasses import dataclass
from functools import cache
from typing import Self

from packaging.version import Version

from orchestrator.errors import choice_hint
from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.text import TextValue

_PYTHON = re.compile(r"(?:cp|py|c?python)?[ -]?3\.?(\d{1,2})(?:\.\d+)?(t?)")


@dataclass(frozen=True, order=True)
class Python(TextValue):
    """A minor version of CPython 3."""

    minor: int
    free_threaded: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = _PYTHON.fullmatch(text.strip().lower())
        if not match:
            raise ValueError(f"'{text}' is not a CPython version; write it like '3.13' or '3.14t'")
        python = cls(int(match[1]), bool(match[2]))
        if python.free_threaded and python.minor < 13:
            raise ValueError(f"there is no Python {python}: free-threading begins with 3.13t")
        return python

    @property
    def version(self) -> Version:
        return Version(f"3.{self.minor}")

    @property
    def interpreter(self) -> str:
        """The first part of a wheel tag: `cp314`, also when free-threaded."""
        return f"cp3{self.minor}"

    @property
    def tag(self) -> str:
        """The first part of a target: `cp314t`."""
        return self.interpreter + "t" * self.free_threaded

    def __str__(self) -> str:
        return f"3.{self.minor}" + "t" * self.free_threaded


_LINUX_ARCHS = ("x86_64", "aarch64", "i686", "ppc64le", "s390x", "armv7l", "riscv64")
_ARCHS = {
    "manylinux": _LINUX_ARCHS,
    "musllinux": _LINUX_ARCHS,
    "macosx": ("arm64", "x86_64", "universal2"),
    "win": ("amd64", "arm64", "x86"),
}
_FAMILY_SPELLINGS = {
    "manylinux": ("manylinux", "linux"),
    "musllinux": ("musllinux", "musl", "alpine"),
    "macosx": ("macosx", "macos", "mac", "osx", "darwin"),
    "win": ("win", "windows"),
}
_SAME_ARCH = (
    {"x86_64", "amd64", "x64", "64"},
    {"aarch64", "arm64"},
    {"i686", "x86", "i386", "32"},
)


@dataclass(frozen=True, order=True)
class Platform(TextValue):
    """The platform part of a cibuildwheel identifier: `manylinux_x86_64`, `win32`."""

    family: str
    arch: str

    @classmethod
    def parse(cls, text: str) -> Self:
        spelling = re.sub(r"[-/ ]", "_", text.strip().lower())
        if found := _spellings().get(spelling):
            return cls(*found)
        if of_family := [p for p in PLATFORMS if spelling in _FAMILY_SPELLINGS[p.family]]:
            raise ValueError(f"'{text}' names no processor; did you mean '{of_family[0]}'?")
        names = [str(platform) for platform in PLATFORMS]
        raise ValueError(f"'{text}' is not a platform{choice_hint(spelling, names)}")

    @classmethod
    def host(cls) -> Self:
        system: str = sys.platform
        if system == "linux" and _platform.libc_ver()[0] != "glibc":
            system = "musl"
        return cls.parse(f"{system.removesuffix('32')}_{_platform.machine()}")

    @property
    def is_linux(self) -> bool:
        return self.family.endswith("linux")

    def __str__(self) -> str:
        return "win32" if self.arch == "x86" else f"{self.family}_{self.arch}"


PLATFORMS = tuple(Platform(family, arch) for family, archs in _ARCHS.items() for arch in archs)


@cache
def _spellings() -> dict[str, tuple[str, str]]:
    found = {"win32": ("win", "x86"), "win64": ("win", "amd64")}
    for platform in PLATFORMS:
        archs = next((same for same in _SAME_ARCH if platform.arch in same), {platform.arch})
        for family in _FAMILY_SPELLINGS[platform.family]:
            found |= {f"{family}_{arch}": (platform.family, platform.arch) for arch in archs}
    return found


@dataclass(frozen=True, order=True)
class Target(TextValue):
    """cibuildwheel's identifier plus a variant: `cp39-macosx_arm64-cpu`."""

    python: Python
    platform: Platform
    variant: Variant = CPU

    @classmethod
    def parse(cls, text: str) -> Self:
        """A target without a variant is for `cpu`."""
        parts = text.strip().split("-")
        if len(parts) not in (2, 3):
            raise ValueError(f"'{text}' is not a target; write it like cp313-manylinux_x86_64-cpu")
        variant = Variant.parse(parts[2]) if len(parts) == 3 else CPU
        return cls(Python.parse(parts[0]), Platform.parse(parts[1]), variant)

    @property
    def identifier(self) -> str:
        """What cibuildwheel calls this target."""
        return f"{self.python.tag}-{self.platform}"

    def __str__(self) -> str:
        return f"{self.identifier}-{self.variant}"
