"""`python -m tests.support.dying N ARGUMENT...`: Nightwheel, killed just before its Nth write."""

import itertools
import os
import signal
import subprocess
import sys

from tests.support.tools import ROOT


def killed_at(write, *arguments, cwd):
    """Run a command on a folder store. Returns whether it got as far as that write."""
    command = [sys.executable, "-m", __name__, str(write), *map(str, arguments)]
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, check=False)
    assert done.returncode in (0, -signal.SIGKILL), done.stderr.decode()
    return done.returncode != 0


def _main():
    from orchestrator.cli.app import main
    from orchestrator.store.folder import FolderStore

    fatal, writes = int(sys.argv.pop(1)), itertools.count(1)

    def mortal(write):
        def call(*arguments, **options):
            if next(writes) >= fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return write(*arguments, **options)

        return call

    for verb in ("put", "upload", "copy", "delete"):
        setattr(FolderStore, verb, mortal(getattr(FolderStore, verb)))
    main()


if __name__ == "__main__":
    _main()
