"""Tell setuptools, CMake and Meson of a toolchain, each in its own way."""

import shlex
from pathlib import Path

from orchestrator.runner.cross.toolchain import Toolchain

_TOOLS = {"CC": "cc", "CXX": "c++", "AR": "ar", "RANLIB": "ranlib"}


def compiler_variables(tools: Toolchain) -> dict[str, str]:
    """The variables that name the cross compilers.

    For the build, and for the `before` commands, which may compile a library.
    """
    system = tools.system
    programs = {name: shlex.quote(str(tools.folder / tool)) for name, tool in _TOOLS.items()}
    return {
        **programs,
        "CPP": f"{programs['CC']} -E",
        "LDSHARED": f"{programs['CC']} -shared",
        "LDCXXSHARED": f"{programs['CXX']} -shared",
        "CMAKE_TOOLCHAIN_FILE": str(_cmake_file(tools)),
        # The compilers call ccache themselves, once the flags are final.
        "CMAKE_C_COMPILER_LAUNCHER": "",
        "CMAKE_CXX_COMPILER_LAUNCHER": "",
        # This machine's packages describe this machine's libraries.
        "PKG_CONFIG_LIBDIR": str(tools.folder),
        **({"MACOSX_DEPLOYMENT_TARGET": system.release} if system.macos else {}),
    }


def naming_variables(tools: Toolchain) -> dict[str, str]:
    """The variables that give a wheel and its modules the target's names.

    For the backend alone: an installer that saw them would take the target's wheels.
    """
    return {
        "_PYTHON_HOST_PLATFORM": tools.system.sysconfig_platform,
        "SETUPTOOLS_EXT_SUFFIX": tools.system.module_suffix,
    }


def meson_file(tools: Toolchain) -> Path:
    """Write Meson's cross file for a toolchain, and return its path."""
    system = tools.system
    programs = {"c": "cc", "cpp": "c++", "ar": "ar", "ranlib": "ranlib"}
    lines = [
        "[binaries]",
        *(f"{name} = {str(tools.folder / tool)!r}" for name, tool in programs.items()),
        "[properties]",
        "needs_exe_wrapper = true",
        "[host_machine]",
        f"system = '{system.choose(linux='linux', macos='darwin', windows='windows')}'",
        f"cpu_family = '{system.cpu}'",
        f"cpu = '{system.cpu}'",
        "endian = 'little'",
    ]
    return _written(tools.folder / "meson.ini", lines)


def _cmake_file(tools: Toolchain) -> Path:
    system = tools.system
    values: dict[str, object] = {
        "CMAKE_SYSTEM_NAME": system.choose(linux="Linux", macos="Darwin", windows="Windows"),
        "CMAKE_SYSTEM_PROCESSOR": "AMD64" if system.windows else system.platform.arch,
        "CMAKE_C_COMPILER": tools.folder / "cc",
        "CMAKE_CXX_COMPILER": tools.folder / "c++",
        "CMAKE_AR": tools.folder / "ar",
        "CMAKE_RANLIB": tools.folder / "ranlib",
    }
    if tools.library:
        values |= {f"{name}_LIBRARY": tools.library for name in ("Python", "Python3")}
    lines = [f'set({name} [[{value}]] CACHE STRING "" FORCE)' for name, value in values.items()]
    return _written(tools.folder / "toolchain.cmake", lines)


def _written(file: Path, lines: list[str]) -> Path:
    file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return file
