"""How planning runs a project's own code: with what a build would see, and no more."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from orchestrator import environment, installers, process
from orchestrator.model.settings import BuildSettings

_TIMEOUT = 900


@dataclass(frozen=True)
class Asking:
    env: Mapping[str, str]
    secrets: frozenset[str]
    cancel: threading.Event | None

    @classmethod
    def like(cls, build: BuildSettings, cancel: threading.Event | None) -> Self:
        """Without the values that depend on a target or a version."""
        secrets = environment.passed(build.secrets)
        fixed = {k: v for k, v in build.env.items() if "{" not in v and "$" not in v}
        passed = environment.passed(build.pass_env) | secrets
        masked = frozenset(environment.credentials() | set(secrets.values()))
        return cls(installers.user_variables() | passed | fixed, masked, cancel)

    def run(
        self, command: process.Command, cwd: Path, more: Mapping[str, str], capture: bool = False
    ) -> process.Result:
        return process.run(
            command,
            cwd=cwd,
            env={**self.env, **more},
            timeout=_TIMEOUT,
            capture=capture,
            secrets=self.secrets,
            cancel=self.cancel,
        )
