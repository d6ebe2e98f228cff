"""Run Nightwheel in a console, where a file `ctrl-c` or `ctrl-break` in the folder is those keys.

As from a keyboard, Ctrl-C goes to every process that is attached to the console. Wine 8 delivers
no Ctrl-Break, so that signal is raised inside the process.
"""

import ctypes
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from orchestrator.cli.app import main

kernel = ctypes.windll.kernel32
KEYS = {
    Path("ctrl-c"): lambda: kernel.GenerateConsoleCtrlEvent(signal.CTRL_C_EVENT, 0),
    Path("ctrl-break"): lambda: signal.raise_signal(signal.SIGBREAK),
}


def type_keys():
    while True:
        time.sleep(0.05)
        for file in filter(Path.exists, KEYS):
            file.unlink()
            KEYS[file]()


if sys.argv[1] != "--inside":
    again = [sys.executable, __file__, "--inside", *sys.argv[1:]]
    streams = {"stdin": subprocess.DEVNULL, "stdout": sys.stdout, "stderr": sys.stderr}
    sys.exit(subprocess.call(again, creationflags=subprocess.CREATE_NO_WINDOW, **streams))

del sys.argv[1]
kernel.SetConsoleCtrlHandler(None, False)  # whoever started the tests may be ignoring Ctrl-C
threading.Thread(target=type_keys, daemon=True).start()
main()
