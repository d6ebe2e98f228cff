"""Stands in front of a build's compilers: `front.py ROOT FOLDER NOTES COMPILER ARGUMENTS...`.

It keeps ROOT, the attempt's folder, out of what is compiled, in the same way with a cache and
without. It adds each compiler's version to the file NOTES, and flags such as -march=native to
NOTES.native. It tells ccache what that cannot see. The stand-ins that lead here lie in FOLDER/bin.

A container's Python may run this, so it keeps to Python 3.9 and the standard library.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

PATH_OPTION = re.compile(r"(-I|-isystem=?|-iquote|-idirafter|-include|)(/.*)")
#: These say where the results go. The first kind is followed by a value.
OUTPUT = re.compile(r"-o|-M[FTQ]|--(output-file|dependency-output|dependency-target-name)")
MODE = re.compile(r"-(c|d[cw]|MM?D|MP|M[FTQ].+|-generate-(nonsystem-)?dependencies-with-compile)")
#: A folder with a random name, in which cibuildwheel's front ends install build requirements.
ISOLATED = re.compile(r"[^:]*/(?:(?:pip-)?build-env-|cibw-run-|\.tmp)\w+")
#: Python's own headers, which each user has somewhere else.
HEADERS = re.compile(r"^(?:-I|-isystem)?(/.*/include/(?:python|pypy)3[.\w]+)$", re.MULTILINE)
#: The preprocessor's output lacks part of what these compile: the host's code beside a device's,
#: or the columns and macros that debug information records.
MORE_THAN_PREPROCESSED = re.compile(r"(?:^|[\s\"])-(?:g(?!0)|debug-info-kind|x ?(?:hip|cuda))")
MACROS_MATTER = re.compile(r"-g(gdb)?3|-fdebug-macro|-x ?(hip|cuda)|\.(cu|hip)\b")
#: What differs between two calls of `nvcc --dryrun`.
PASSING = re.compile(r"^#\$ \w*PATH=.*|\S*tmpxft_\w+", re.MULTILINE)
SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|C|mm?|cu|hip|rs)")
#: The files with which CMake and cargo only try whether a flag is known.
TRIAL = re.compile(r"\bcmTC_|\bflag_check\b")
SCCACHE_FAILED = (2, 126, 127)


def ask(*command: str, errors: int = subprocess.STDOUT) -> str | None:
    """What a command prints; None if it fails."""
    env = {name: value for name, value in os.environ.items() if name != "SOURCE_DATE_EPOCH"}
    try:
        said = subprocess.check_output(command, env=env, stdin=subprocess.DEVNULL, stderr=errors)
    except (OSError, subprocess.CalledProcessError):
        return None
    return os.fsdecode(said)


def note(notes: Path, facts: object) -> None:
    """Add a line for the runner to read."""
    with suppress(OSError):  # a build tool may have a sandbox of its own
        notes.parent.mkdir(parents=True, exist_ok=True)
        with notes.open("a") as file:
            file.write(f"{json.dumps(facts)}\n")


def note_native(notes: Path, arguments: list[str]) -> None:
    """Note each source that is compiled for this very machine, with the flags that say so."""
    last = {word.partition("=")[0]: word for word in arguments}
    flags = [word for word in last.values() if word.endswith(("=native", "xHost"))]
    if flags and not TRIAL.search(" ".join(arguments)):
        for name in filter(SOURCE.fullmatch, arguments):
            note(notes.with_suffix(".native"), [str(Path(name).resolve()), " ".join(flags)])


def version(program: str) -> str:
    """The line in which a program states its version; empty if it has none."""
    found = re.search(r".*\d\.\d.*", ask(program, "--version") or "")
    return found[0].strip() if found else ""


class Compiler:
    """A compiler, with its versions and the options of ours that it knows."""

    def __init__(self, program: str, notes: Path) -> None:
        self.program, self.name = program, Path(program).stem
        lines = notes.read_text().splitlines() if notes.exists() else []
        known = next((n for n in map(json.loads, lines) if n["program"] == program), None)
        if not known:
            known = {"program": program, "versions": self._versions(), "option": self._option()}
            note(notes, known)
        self.versions, self.option = known["versions"], known["option"]

    def _versions(self) -> dict[str, str]:
        found = {Path(self.program).name: version(self.program)}
        if self.name == "nvcc":
            found["gcc"] = version("gcc")
        elif self.name != "rustc":
            found["ld"] = version((ask(self.program, "-print-prog-name=ld") or "").strip())
        return {name: line for name, line in found.items() if line}

    def _option(self) -> str:
        """The option that keeps a folder's or a process's name out of its results, if any."""
        if self.name == "rustc":
            return "--remap-path-prefix"
        if self.name == "nvcc":
            return "--objdir-as-tempdir" * bool(ask(self.program, "--objdir-as-tempdir", "-V"))
        options = ("-ffile-prefix-map", "-fdebug-prefix-map") * (sys.platform != "win32")
        probe = ("-E", "-xc", os.devnull)
        return next((o for o in options if ask(self.program, f"{o}=a=b", *probe) is not None), "")

    def description(self) -> str:
        """The programs and options that it would use now.

        That looks through wrappers, Apple's shim, and variables such as NVCC_APPEND_FLAGS.
        """
        if self.name == "nvcc":
            steps = ask(self.program, "--dryrun", "-c", "-x", "cu", os.devnull) or ""
            steps = PASSING.sub("", steps) + (ask("gcc", "-###", "-S", "-xc", os.devnull) or "")
        else:
            steps = ask(self.program, "-###", "-S", "-xc", os.devnull) or ""
        return f"{self.versions} {steps}"

    def files_read(self, arguments: list[str]) -> list[str] | None:
        """The source file and all that it includes; None if the compiler cannot tell."""
        pairs = zip(["", *arguments], arguments)  # noqa: B905 - Python 3.9
        kept = [
            word
            for before, word in pairs
            if not (OUTPUT.fullmatch(before) or OUTPUT.fullmatch(word) or MODE.fullmatch(word))
        ]
        if not (rules := ask(self.program, *kept, "-M", errors=subprocess.DEVNULL)):
            return None
        names = re.findall(r"(?:\\ |\S)+", re.sub(r"(?m)^#.*|^\S.*?:(?=\s)|\\\r?$", "", rules))
        return [re.sub(r"\\([ #])", r"\1", name) for name in names]


def relative(arguments: list[str], root: Path) -> list[str]:
    """The arguments, with sources and include folders below `root` named from the current folder.

    ccache's `base_dir` would do the same, but only to cached builds, whose bytes would then differ.
    """
    here = Path.cwd()
    above = [f"{folder}/" for folder in (here, *here.parents) if folder.is_relative_to(root)]

    def changed(before: str, word: str) -> str:
        if (found := PATH_OPTION.fullmatch(word)) and not OUTPUT.fullmatch(before):
            for steps, folder in enumerate(above):
                if f"{found[2]}/".startswith(folder):
                    return found[1] + ("../" * steps + found[2][len(folder) :].lstrip("/") or ".")
        return word

    return list(map(changed, ["", *arguments], arguments))


def unseen_by_ccache(compiler: Compiler, arguments: list[str], root: Path) -> str | None:
    """A digest of what decides an object besides ccache's own key; None if that is not known."""
    if any(word.endswith((".s", ".S")) for word in arguments):
        return None  # the assembler includes files by itself
    description = compiler.description().replace(str(Path.cwd()), "").replace(str(root), "")
    digest, line = hashlib.sha256(os.fsencode(description)), " ".join(arguments)
    with_macros = compiler.name == "nvcc" or MACROS_MATTER.search(line)
    if with_macros:
        macros = re.findall(r"(?:^| )(?:-[DU]|--(?:un)?define-macro).*?(?= -|$)", line)
        digest.update(os.fsencode("".join(macros)))
    if with_macros or MORE_THAN_PREPROCESSED.search(f"{line} {description}"):
        if not (files := compiler.files_read(arguments)) or not all(map(os.path.isfile, files)):
            return None
        for name in files:
            digest.update(hashlib.sha256(Path(name).read_bytes()).digest())
    return digest.hexdigest()


def without_folders(compiler: Compiler, arguments: list[str], root: Path) -> list[str]:
    """The arguments that make the result the same in whichever folder the attempt runs."""
    names = {str(root): "/build"}
    if compiler.name == "rustc":
        names[os.environ.get("CARGO_HOME") or f"{os.environ.get('HOME')}/.cargo"] = "/cargo"
    else:
        names |= dict.fromkeys(ISOLATED.findall(os.environ["PATH"]), "/env")
        names |= dict.fromkeys(HEADERS.findall("\n".join(arguments)), "/python")
        names[str(Path.cwd())] = "."
    if is_compilation(arguments):
        arguments = relative(arguments, root)
    if compiler.name != "nvcc":
        maps = [f"{compiler.option}={old}={new}" for old, new in names.items() if old != "/"]
        return [*maps * bool(compiler.option), *arguments]
    # As an argument, ccache would hash the folder's name. nvcc splits these at spaces and commas.
    for old, new in names.items():
        if re.fullmatch(r"/[\w./+-]+", old):
            flags = os.environ.get("NVCC_APPEND_FLAGS", "")
            os.environ["NVCC_APPEND_FLAGS"] = f"{flags} -Xcompiler=-fdebug-prefix-map={old}={new}"
    return [compiler.option] * bool(compiler.option and is_compilation(arguments)) + arguments


def without_idle_search_path(arguments: list[str]) -> list[str]:
    """The arguments, less a search path that leads only to a libpython which is not linked.

    pyenv's Pythons ask for one. Removing it later would mean compressing the module again.
    """

    def is_idle(word: str) -> bool:
        found = re.fullmatch(r"-Wl,-rpath,(/[^,:]+)", word)
        libraries = [path.name for path in Path(found[1]).glob("*.so*")] if found else []
        return bool(libraries) and all(name.startswith("libpython") for name in libraries)

    is_linked = any(re.search(r"-lpython|libpython|^@", word) for word in arguments)
    return [word for word in arguments if is_linked or not is_idle(word)]


def is_compilation(arguments: list[str]) -> bool:
    """Whether a C, C++ or CUDA compiler is asked for an object file."""
    return not {"-c", "/c", "-dc", "-dw"}.isdisjoint(arguments)


def cached(compiler: Compiler, arguments: list[str], root: Path, folder: Path) -> bool:
    """Set ccache's variables for this call, and return whether it can serve it rightly."""
    if not (key := unseen_by_ccache(compiler, arguments, root)):
        return False
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (file := folder / f"{os.getpid()}.key").write_text(key)
    except OSError:
        return False
    os.environ["CCACHE_EXTRAFILES"] = f"{os.environ.get('CCACHE_EXTRAFILES', '')}{os.pathsep}{file}"
    os.environ.pop("CCACHE_DISABLE", None)
    return True


def main(root: Path, folder: Path, notes: Path, command: list[str]) -> int:
    """Run the real compiler, through the cache that the variables describe, if any."""
    ccache = "CCACHE_STATSLOG" in os.environ and shutil.which("ccache")
    sccache = "NIGHTWHEEL_SCCACHE" in os.environ and shutil.which("sccache")
    # A wrapper that looks for the next compiler on PATH must not come back here.
    path = (entry for entry in os.get_exec_path() if Path(entry) != folder / "bin")
    os.environ.update(PATH=os.pathsep.join(path), PWD=str(Path.cwd()))
    name, *arguments = command
    if not (program := shutil.which(name.removeprefix(f"{folder / 'bin'}/"))):
        sys.stderr.write(f"{name}: command not found\n")
        return 127
    command = [program, *arguments]
    if not all(word.startswith("-") for word in arguments):
        compiler = Compiler(program, notes)
        note_native(notes, arguments)
        command[1:] = without_folders(compiler, without_idle_search_path(arguments), root)
        if compiler.name == "rustc" and sccache:
            code = subprocess.call([sccache, *command], close_fds=False)
            if code not in SCCACHE_FAILED:
                return code
        elif ccache and is_compilation(arguments) and cached(compiler, arguments, root, folder):
            command.insert(0, ccache)
    if sys.platform == "win32":
        return subprocess.call(command)
    return os.execv(command[0], command)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]))
