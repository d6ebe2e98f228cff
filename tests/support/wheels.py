"""Small wheels that are sound unless a test says otherwise."""

import base64
import csv
import hashlib
import io
import re
import warnings
import zipfile
from pathlib import Path

from packaging.tags import parse_tag

from tests.support import binaries


def make_wheel(
    folder,
    name="demo",
    version="1.0",
    tag="py3-none-any",
    files=None,
    requires=(),
    *,
    requires_python=None,
    extras=(),
    build=None,
    metadata=None,
    wheel=None,
    record=None,
    unrecorded=(),
    executable=(),
):
    """Write a wheel and return its path. The same arguments give the same bytes.

    `files` maps members to text or bytes. By default it is a package with `__version__`, and
    under a platform tag a library for that platform. `metadata`, `wheel` and `record` each edit
    that file's text, or leave it out by returning None. `unrecorded` are (member, content) pairs
    that are added behind RECORD's back. `executable` members get their run bits.
    """
    package = re.sub(r"[-_.]+", "_", name).lower()
    info = f"{package}-{version}.dist-info"
    if files is None:
        files = {f"{package}/__init__.py": f'__version__ = "{version}"\n'}
        files |= _library(package, tag.rpartition("-")[2].split(".")[0])
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [f"Requires-Python: {requires_python}"] * bool(requires_python)
    headers += [f"Provides-Extra: {extra}" for extra in extras]
    headers += [f"Requires-Dist: {requirement}" for requirement in requires]
    about = ["Wheel-Version: 1.0", f"Root-Is-Purelib: {str(tag.endswith('-any')).lower()}"]
    about += [f"Build: {build}"] * bool(build)
    about += sorted(f"Tag: {each}" for each in parse_tag(tag))
    members = [
        *((member, _bytes(content)) for member, content in files.items()),
        *_edited(f"{info}/METADATA", "\n".join(headers) + "\n", metadata),
        *_edited(f"{info}/WHEEL", "\n".join(about) + "\n", wheel),
    ]
    members += _edited(f"{info}/RECORD", _record(members, f"{info}/RECORD"), record)
    stem = "-".join(str(part) for part in (package, version, build, tag) if part)
    return write_zip(Path(folder) / f"{stem}.whl", [*members, *unrecorded], executable)


def write_zip(path, members, executable=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate name")
        for member, content in members:
            entry = zipfile.ZipInfo(member, (2020, 1, 1, 0, 0, 0))
            entry.external_attr = (0o100755 if member in executable else 0o100644) << 16
            archive.writestr(entry, _bytes(content), zipfile.ZIP_DEFLATED)
    return path


def record_hash(content, algorithm="sha256"):
    digest = hashlib.new(algorithm, _bytes(content)).digest()
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"


def _bytes(content):
    return content.encode() if isinstance(content, str) else content


def _edited(member, text, edit):
    content = edit(text) if edit else text
    return [] if content is None else [(member, _bytes(content))]


def _record(members, own_name):
    text = io.StringIO()
    rows = [(member, record_hash(content), len(content)) for member, content in members]
    csv.writer(text, lineterminator="\n").writerows([*rows, (own_name, "", "")])
    return text.getvalue()


def _library(package, platform):
    if platform.startswith("win"):
        return {f"{package}/native.dll": binaries.pe(platform.partition("_")[2] or "x86")}
    if platform.startswith("macosx"):
        archs = [arch for arch in binaries.MACHO_CPUS if platform.endswith((arch, "universal2"))]
        return {f"{package}/libnative.dylib": binaries.fat(*map(binaries.macho, archs))}
    archs = [arch for arch in binaries.ELF_MACHINES if platform.endswith(arch)]
    return {f"{package}/libnative.so": binaries.elf(arch) for arch in archs}
