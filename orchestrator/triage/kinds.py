"""What follows from a failure's kind."""

from orchestrator.model.diagnosis import FailureKind

#: The same attempt may pass later. After running out of memory only a smaller one may.
TRANSIENT: frozenset[FailureKind] = frozenset({"network", "runner", "disk-full"})
#: Which line of the build they happened to strike says nothing about them.
ONE_CAUSE: frozenset[FailureKind] = frozenset({"timeout", "out-of-memory", "disk-full"})
#: The rule tells their causes apart, since the line names whatever was being fetched or run.
OUTSIDE: frozenset[FailureKind] = frozenset({"network", "runner"})

#: The kind of a failure in a runner's step when no rule knows better.
STEP_KINDS: dict[str, FailureKind] = {
    "environment": "dependency",
    "repair": "repair",
    "install": "dependency",
    "import": "test",
    "test": "test",
    "device-test": "test",
}

#: For rules without a hint of their own.
HINTS: dict[FailureKind, str] = {
    "compile": "Fix the source at the place named. A retry would fail in the same way.",
    "link": "Check the extension's list of sources and libraries, and the library search path.",
    "dependency": "Check that the requirement exists for this Python and platform.",
    "toolchain": "Install or update the tool on the pool or in the image, or exclude the target.",
    "test": "Run the failing tests against the installed wheel, on this Python and platform.",
    "compatibility": (
        "A change breaks what earlier releases offered. Restore it, or add it to the check's "
        "allow-list if the break is meant."
    ),
    "repair": "The wheel was built, but its libraries could not be bundled for the platform.",
    "timeout": "The end of the log shows what was running. If it was not stuck, raise the limit.",
    "out-of-memory": "Use fewer compile jobs (MAX_JOBS) or fewer slots, or add memory.",
    "disk-full": "Free space on the build machine: caches, old images and temporary folders.",
    "network": "A server did not answer. Try again; if it lasts, check the address and the proxy.",
    "runner": "The build machine or its container engine failed, not the build. Try again.",
    "unknown": "No rule knows this failure. Read the log, and add a triage rule if it comes back.",
}
