"""The systems and processors that a wheel's platform tag says it runs on."""

from dataclasses import dataclass, replace

from orchestrator.model.families import MANYLINUX, Family, Floor, family_named
from orchestrator.model.tags import split_name, split_platform
from orchestrator.model.target import Platform
from orchestrator.verify.binaries.base import Binary

_SPELLINGS = {
    "amd64": "x86_64",
    "arm64": "aarch64",
    "x86": "i686",
    "i386": "i686",
    "armv6l": "armv7l",
    "arm64_v8a": "aarch64",
    "armeabi_v7a": "armv7l",
    "arm64_iphoneos": "aarch64",
    "arm64_iphonesimulator": "aarch64",
    "x86_64_iphonesimulator": "x86_64",
}
#: Of the old fat formats only the slice that a supported Python can load is asked for.
_FAT = {
    "universal2": ("x86_64", "aarch64"),
    **dict.fromkeys(("intel", "fat64", "fat3", "universal"), ("x86_64",)),
    "fat": ("i686",),
}
#: What a tag like `linux_x86_64` stands for. It names no C library, and no target has it.
_BARE_LINUX = replace(MANYLINUX, name="linux", libc=None, versioning=None)


@dataclass(frozen=True, order=True)
class Promise:
    """One system and processor that a platform tag says the wheel runs on.

    `floor` is the oldest version of that system. `system` is what the wheel's binaries must name,
    as in `Binary.system`.
    """

    floor: Floor
    family: str
    arch: str
    tag: str
    system: str = ""

    @property
    def machine(self) -> tuple[str, str, str]:
        """Its family, processor and system, without the version."""
        return self.family, self.arch, self.system

    def fits(self, binary: Binary) -> bool:
        """Whether a binary is for its machines. An object file does not name a system."""
        same_system = binary.system == self.system or binary.role == "object"
        return same_system and (binary.format, binary.arch) == (self.format, self.arch)

    @property
    def row(self) -> Family:
        """Its family's row in the table."""
        return _BARE_LINUX if self.family == _BARE_LINUX.name else family_named(self.family)

    @property
    def format(self) -> str:
        """The format that its binaries must have: ELF, Mach-O, PE or WebAssembly."""
        return self.row.binary_format


def spelt(binary_format: str, arch: str) -> str:
    """A processor as the tags of that format's system write it."""
    names = {
        "Mach-O": {"aarch64": "arm64", "i686": "i386"},
        "PE": {"aarch64": "arm64", "i686": "x86", "x86_64": "amd64"},
    }
    return names.get(binary_format, {}).get(arch, arch)


def processors(arch: str) -> tuple[str, ...]:
    """The processors that a tag's last part stands for, spelt as in Linux tags."""
    return _FAT.get(arch) or (_SPELLINGS.get(arch, arch),)


def promises(tag: str) -> list[Promise]:
    """What a platform tag promises, for each of its processors.

    Nothing for `any`, and for platforms whose binaries are not judged.
    """
    prefix, _, rest = tag.partition("_")
    floor = (0, 0)
    if parts := split_platform(tag):
        family, floor, arch = family_named(parts[0]), parts[1], parts[2]
    elif prefix == _BARE_LINUX.name:
        family, arch = _BARE_LINUX, rest
    elif (named := split_name(tag)) and not named[0].tag_start:
        family, arch = named
    else:
        return []
    floor, system = lowest(family, arch, floor), family.binary_systems.get(arch, "")
    return [
        Promise(lowest(family, each, floor), family.name, each, tag, system)
        for each in processors(arch)
    ]


def lowest(family: Family, arch: str, floor: Floor) -> Floor:
    """The system's version `floor`, or the first that ran on the processor if that is later."""
    return max(floor, family.versioning.first.get(arch, floor)) if family.versioning else floor


def serving(all_promises: list[Promise], platform: Platform) -> list[Promise]:
    """For each processor of a platform, the promise with the oldest system version.

    Empty if any of the processors has none.
    """
    system = platform.row.binary_systems.get(platform.arch, "")
    found = [
        min((p for p in all_promises if p.machine == (platform.family, arch, system)), default=None)
        for arch in processors(platform.arch)
    ]
    return [promise for promise in found if promise] if all(found) else []
