"""Nightwheel, killed just before its Nth write."""

import itertools
import os
import signal
from functools import partial

from orchestrator.store.folder import FolderStore
from orchestrator.store.s3 import S3Store
from tests.support.cli import nightwheel
from tests.support.faults import Watched
from tests.support.forks import CAN_FORK
from tests.support.tools import missing
from tests.support.trivial import use_trivial_builder


def killed_at(write, *arguments, cwd):
    """Run a command. Returns whether it got as far as that write."""
    if not CAN_FORK:
        missing("the command is only forked on Linux")
    done = nightwheel(*arguments, cwd=cwd, code=None, prepare=partial(_make_mortal, write))
    assert done.returncode in (0, -signal.SIGKILL), done.stderr
    return done.returncode != 0


def _make_mortal(fatal):
    use_trivial_builder()
    writes = itertools.count(1)

    def mortal(write):
        def call(*arguments, **options):
            if next(writes) >= fatal:
                os.kill(os.getpid(), signal.SIGKILL)
            return write(*arguments, **options)

        return call

    for kind, verb in itertools.product((FolderStore, S3Store), Watched.WRITES):
        setattr(kind, verb, mortal(getattr(kind, verb)))
