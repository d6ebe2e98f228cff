"""The platforms that can be cross built, and what compilers and installers call them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from orchestrator.model.families import MACOS, MANYLINUX, WINDOWS
from orchestrator.model.job import Job
from orchestrator.model.target import Platform, Python
from orchestrator.runner.workbench import StopError

#: By platform: conda's name for it, and the glibc or macOS that is built for by default.
_KNOWN = {
    "macosx_arm64": ("osx-arm64", (11, 0)),
    "macosx_x86_64": ("osx-64", (10, 13)),
    "manylinux_aarch64": ("linux-aarch64", (2, 17)),
    "manylinux_x86_64": ("linux-64", (2, 17)),
    "win_amd64": ("win-64", (0, 0)),
}
SUPPORTED = tuple(map(Platform.parse, _KNOWN))


@dataclass(frozen=True, kw_only=True)
class System:
    """A target's Python and platform. `floor` is the oldest glibc or macOS that it runs on."""

    python: Python
    platform: Platform
    floor: tuple[int, int]

    @classmethod
    def of(cls, job: Job, env: Mapping[str, str]) -> Self:
        """The system that a job builds for. The recipe or `env` may set its floor."""
        platform, verify = job.target.platform, job.settings.verify
        floor = default = _KNOWN[str(platform)][1]
        if platform.row is MANYLINUX and verify.glibc:
            floor = _release(verify.glibc, "verify.glibc")
        elif platform.row is MACOS and (
            asked := env.get("MACOSX_DEPLOYMENT_TARGET") or verify.macos
        ):
            major, minor = _release(asked, "MACOSX_DEPLOYMENT_TARGET")
            # From macOS 11 on, installers accept only tags that end in _0.
            floor = (major, 0 if major >= 11 else minor)
        # For Arm the default is also the first release that there was.
        floor = floor if platform.arch == "x86_64" else max(floor, default)
        return cls(python=job.target.python, platform=platform, floor=floor)

    @property
    def windows(self) -> bool:
        """Whether it is Windows."""
        return self.platform.row is WINDOWS

    @property
    def macos(self) -> bool:
        """Whether it is macOS."""
        return self.platform.row is MACOS

    @property
    def identifier(self) -> str:
        """The Python and platform as cibuildwheel names them."""
        return f"{self.python.tag}-{self.platform}"

    @property
    def cpu(self) -> str:
        """The processor as compilers name it."""
        return {"arm64": "aarch64", "amd64": "x86_64"}.get(self.platform.arch, self.platform.arch)

    @property
    def release(self) -> str:
        """The floor as text: `2.17`."""
        return "{}.{}".format(*self.floor)

    @property
    def conda_subdir(self) -> str:
        """The platform as conda names it."""
        return _KNOWN[str(self.platform)][0]

    @property
    def triple(self) -> str:
        """The platform as Zig names it, with the floor."""
        return f"{self.cpu}-" + self.choose(
            linux=f"linux-gnu.{self.release}", macos=f"macos.{self.release}", windows="windows-gnu"
        )

    @property
    def sysconfig_platform(self) -> str:
        """What `sysconfig.get_platform()` gives there."""
        arch = self.platform.arch
        return self.choose(
            linux=f"linux-{arch}", macos=f"macosx-{self.release}-{arch}", windows=f"win-{arch}"
        )

    @property
    def platform_tag(self) -> str:
        """The platform tag of its wheels."""
        floor = "" if self.windows else "_{}_{}".format(*self.floor)
        return f"{self.platform.family}{floor}_{self.platform.arch}"

    @property
    def module_suffix(self) -> str:
        """How the file name of an extension module ends there."""
        abi = self.python.tag.removeprefix("cp")
        return self.choose(
            linux=f".cpython-{abi}-{self.cpu}-linux-gnu.so",
            macos=f".cpython-{abi}-darwin.so",
            windows=f".cp{abi}-{self.platform}.pyd",
        )

    def choose(self, *, linux: str, macos: str, windows: str) -> str:
        """The one of three texts that is for this operating system."""
        return {MANYLINUX.name: linux, MACOS.name: macos, WINDOWS.name: windows}[
            self.platform.family
        ]


def _release(text: str, setting: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)(?:\.(\d+))?(?:\.\d+)?", text.strip())):
        raise StopError(f"{setting} is '{text}', not a version such as 11.0", "toolchain")
    return int(match[1]), int(match[2] or 0)
