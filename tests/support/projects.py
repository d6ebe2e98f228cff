"""Tiny projects to build. Each function writes one into `folder` and returns that folder.

All take `files` (more files, or replacements), `requires` (to build) and `dependencies` (to run).
The package is importable by its name, and its `answer()` is 42.
"""

import json
import textwrap
from pathlib import Path

_MODULE = """\
#include <Python.h>
static PyObject *answer(PyObject *self, PyObject *unused) { return PyLong_FromLong(42); }
static PyMethodDef methods[] = {{"answer", answer, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, 0, methods, slots};
PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&module); }
"""
_QUICK_BACKEND = """\
import base64, hashlib, json, os, platform, re, subprocess, sys, sysconfig, tarfile
import time, zipfile
from pathlib import Path

NAME, VERSION, NATIVE = {facts!r}
if Path("PKG-INFO").exists():
    VERSION = re.search('^version = "(.*)"', Path("pyproject.toml").read_text(), re.MULTILINE)[1]


def build_sdist(sdist_directory, config_settings=None):
    info = "Metadata-Version: 2.1\\nName: %s\\nVersion: %s\\n" % (NAME, VERSION)
    Path("PKG-INFO").write_text(info)
    with tarfile.open(Path(sdist_directory, "made.tar.gz"), "w:gz") as archive:
        for path in Path().glob("[!._]*"):
            archive.add(path, "made/" + path.name)
    return "made.tar.gz"


def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    files = {{path.as_posix(): path.read_bytes() for path in Path(NAME).rglob("*.py")}}
    tag = "py3-none-any"
    if NATIVE:
        python = "cp3%d" % sys.version_info[1]
        tag = "%s-%s%s-manylinux_2_17_%s" % (python, python, sys.abiflags, platform.machine())
        include = "-I" + sysconfig.get_path("include")
        subprocess.run(["cc", "-fPIC", include, "-c", "native.c"], check=True)
        subprocess.run(["cc", "-shared", "native.o", "-o", "native.so"], check=True)
        suffix = sysconfig.get_config_var("EXT_SUFFIX")
        files[NAME + "/_native" + suffix] = Path("native.so").read_bytes()
    name, version = NAME, VERSION
{script}
    info = "%s-%s.dist-info/" % (name, version)
    metadata = ["Metadata-Version: 2.1", "Name: " + name, "Version: " + version]
    listed = re.search("^dependencies = (.*)", Path("pyproject.toml").read_text(), re.MULTILINE)
    metadata += ["Requires-Dist: " + dependency for dependency in json.loads(listed[1])]
    wheel = ["Wheel-Version: 1.0", "Generator: quick", "Tag: " + tag]
    wheel.append("Root-Is-Purelib: " + ("false" if NATIVE else "true"))
    files[info + "METADATA"] = "\\n".join(metadata).encode() + b"\\n"
    files[info + "WHEEL"] = "\\n".join(wheel).encode() + b"\\n"
    rows = [info + "RECORD,,"]
    for member, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        rows.append("%s,sha256=%s,%d" % (member, digest, len(data)))
    files[info + "RECORD"] = "\\n".join(rows).encode() + b"\\n"
    filename = "%s-%s-%s.whl" % (name, version, tag)
    with zipfile.ZipFile(Path(wheel_directory, filename), "w") as archive:
        for member, data in files.items():
            archive.writestr(member, data)
    return filename


if __name__ == "__main__":
    build_wheel(sys.argv[1])
"""


def write_files(folder, files):
    folder = Path(folder)
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(content), encoding="utf-8")
    return folder


def c_project(folder, name="demo", version="1.0", *, abi3=False, extension="", **more):
    """A setuptools C extension. `extension` is more arguments for `Extension(...)`."""
    package = name.replace("-", "_")
    options = {"bdist_wheel": {"py_limited_api": "cp39"}} if abi3 else {}
    if abi3:
        macros = [("Py_LIMITED_API", "0x03090000")]
        extension = f"py_limited_api=True, define_macros={macros}, {extension}"
    setup = f"""\
        from setuptools import Extension, setup
        native = Extension("{package}._native", ["native.c"], {extension})
        setup(packages=["{package}"], ext_modules=[native], options={options!r})
    """
    own = {"setup.py": setup, **_package(package, native=True)}
    return _project(folder, name, version, own, "setuptools.build_meta", **more)


def abi3_project(folder, name="demo", version="1.0", **more):
    return c_project(folder, name, version, abi3=True, **more)


def pure_project(folder, name="demo", version="1.0", **more):
    own = _package(name.replace("-", "_"), native=False)
    return _project(folder, name, version, own, "setuptools.build_meta", **more)


def quick_project(folder, name="demo", version="1.0", *, native=True, script="", **more):
    """Its own backend builds it in a moment, with nothing to install. Native ones are for Linux.

    `script` is Python that runs during the build: it can sleep, fail, leave a mark, or change
    `files`, `name`, `version` and `tag`. `python backend.py FOLDER` builds the wheel too.
    """
    package = name.replace("-", "_")
    backend = _QUICK_BACKEND.format(
        facts=(package, version, native),
        script=textwrap.indent(textwrap.dedent(script), "    "),
    )
    own = {"backend.py": backend, **_package(package, native)}
    return _project(folder, name, version, own, "backend", **more)


def _package(package, native):
    if not native:
        return {f"{package}/__init__.py": "def answer():\n    return 42\n"}
    return {f"{package}/__init__.py": "from ._native import answer\n", "native.c": _MODULE}


def _project(
    folder, name, version, own, backend, *, requires=(), dependencies=(), files=None, pyproject=""
):
    in_tree = backend == "backend"
    lines = [
        "[build-system]",
        f"requires = {json.dumps([*requires] if in_tree else ['setuptools>=70.1', *requires])}",
        f'build-backend = "{backend}"',
        'backend-path = ["."]' * in_tree,
        "[project]",
        f'name = "{name}"',
        f'version = "{version}"',
        f"dependencies = {json.dumps(list(dependencies))}",
        textwrap.dedent(pyproject),
    ]
    return write_files(folder, {"pyproject.toml": "\n".join(lines), **own, **(files or {})})
