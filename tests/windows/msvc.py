"""`cl.exe` and `link.exe` as setuptools calls them, carried out by zig's clang and lld.

Like MSVC, the compiler knows no system header but through INCLUDE.
"""

import os
import subprocess
import sys
from pathlib import Path

FLAGS = {"/I": "-I", "-I": "-I", "/D": "-D", "-D": "-D", "/Fo": "-o", "/Tc": ""}


def compile_command(arguments):
    command = [
        "zig",
        "clang",
        "-c",
        "-O1",
        "--target=x86_64-windows-gnu",
        "-nostdinc",
        "-DMS_WIN64",
    ]
    command += [f"-isystem{folder}" for folder in os.environ["INCLUDE"].split(";")]
    for word in arguments:
        command += [FLAGS[flag] + word[len(flag) :] for flag in FLAGS if word.startswith(flag)]
    return command


def link_command(arguments):
    kept = [word for word in arguments if not word.startswith(("/MANIFEST", "/LTCG"))]
    python = f"python3{sys.version_info.minor}.lib"
    return ["zig", "lld-link", "/NOENTRY", "/NODEFAULTLIB", *kept, python]


command_for = compile_command if Path(sys.argv[0]).stem == "cl" else link_command
sys.exit(subprocess.call(command_for(sys.argv[1:])))
