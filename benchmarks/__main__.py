"""Run every benchmark, or those named, each in a process of its own."""

import os
import platform
import subprocess
import sys
from pathlib import Path

NOT_BENCHMARKS = {"__init__", "__main__", "measure", "relay", "trivial_runner"}


def main() -> int:
    known = sorted({path.stem for path in Path(__file__).parent.glob("*.py")} - NOT_BENCHMARKS)
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"there is no benchmark {', '.join(unknown)}; choose from {', '.join(known)}")
    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    failed = []
    for name in sys.argv[1:] or known:
        print(f"\n{name}", flush=True)
        if subprocess.call([sys.executable, "-m", f"benchmarks.{name}"]):
            failed.append(name)
    return f"could not run: {', '.join(failed)}" if failed else 0


sys.exit(main())
