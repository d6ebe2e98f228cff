"""Which GPU architectures each version of CUDA and ROCm can build."""

from orchestrator.errors import suggestion
from orchestrator.model.accelerator import TOOLKIT_NAMES, GpuArch, Variant
from orchestrator.text.words import dotted

_NEVER = (999,)

#: The first CUDA version that builds these, and the first that no longer does.
_CUDA = (
    ((9, 0), (12, 0), "3.5 3.7"),
    ((9, 0), (13, 0), "5.0 5.2 5.3 6.0 6.1 6.2 7.0 7.2"),
    ((10, 0), _NEVER, "7.5"),
    ((11, 0), _NEVER, "8.0"),
    ((11, 1), _NEVER, "8.6"),
    ((11, 4), _NEVER, "8.7"),
    ((11, 8), _NEVER, "8.9 9.0"),
    ((12, 0), _NEVER, "9.0a"),
    ((12, 8), _NEVER, "10.0 10.0a 12.0 12.0a"),
    ((12, 8), (13, 0), "10.1 10.1a"),
    ((12, 9), _NEVER, "10.0f 10.3 10.3a 10.3f 12.0f 12.1 12.1a 12.1f"),
    ((12, 9), (13, 0), "10.1f"),
    ((13, 0), _NEVER, "8.8 11.0 11.0a 11.0f"),
    ((13, 4), _NEVER, "10.7 10.7a 10.7f"),
)
#: The same for ROCm's compiler, which builds for more GPUs than AMD supports.
_ROCM = (
    ((0,), _NEVER, "gfx701 gfx801 gfx802 gfx803 gfx900 gfx902 gfx904 gfx906 gfx908 gfx909"),
    ((0,), _NEVER, "gfx90c gfx1010 gfx1011 gfx1012 gfx1030 gfx1031 gfx1032"),
    ((4, 3), _NEVER, "gfx90a gfx1013 gfx1033 gfx1034 gfx1035"),
    ((5, 2), (6, 5), "gfx940"),
    ((5, 2), _NEVER, "gfx1036"),
    ((5, 3), _NEVER, "gfx1100 gfx1101 gfx1102 gfx1103"),
    ((5, 7), (6, 5), "gfx941"),
    ((5, 7), _NEVER, "gfx942 gfx1150 gfx1151"),
    ((6, 1), _NEVER, "gfx1200 gfx1201"),
    ((6, 3), _NEVER, "gfx1152 gfx9-generic gfx10-1-generic gfx10-3-generic"),
    ((6, 3), _NEVER, "gfx11-generic gfx12-generic"),
    ((6, 4), _NEVER, "gfx950 gfx1153 gfx9-4-generic"),
    ((7, 1), _NEVER, "gfx1250 gfx1251"),
)
_TABLES = {"cuda": _CUDA, "rocm": _ROCM}


def arch_mistake(variant: Variant, arch: GpuArch, admitted: set[str]) -> str | None:
    """Why `variant` cannot build `arch`; `admitted` names pass although the table lacks them."""
    if arch.toolkit != variant.toolkit:
        return f"'{arch}' is a {TOOLKIT_NAMES[arch.toolkit]} architecture, and {variant} is not"
    if arch.name in admitted:
        return None
    version, table = variant.toolkit_version, _TABLES[arch.toolkit]
    builds = [
        name for first, end, names in table if first <= version < end for name in names.split()
    ]
    if arch.name in builds:
        return None
    toolkit = f"{TOOLKIT_NAMES[arch.toolkit]} {dotted(version)}"
    for first, end, names in table:
        if arch.name in names.split():
            why = f"it needs {dotted(first)}" if version < first else f"{dotted(end)} dropped it"
            return f"{toolkit} cannot build '{arch.name}': {why}"
    return (
        f"'{arch.name}' is not an architecture that {toolkit} is known to build "
        f"(if it is a new one, list it in `new-archs` too){suggestion(arch.name, builds)}"
    )
