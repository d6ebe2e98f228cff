"""What the server of forks.py loads once, and each command would otherwise load anew."""

import gc
import importlib
import io
import pkgutil
from contextlib import suppress

import orchestrator
from orchestrator.model import tags
from orchestrator.model.base import Value
from orchestrator.report.dashboard import pages
from orchestrator.triage.diagnose import diagnose_stream
from tests.support.boto import read_service_models_once

_NOT_FOR_IMPORT = ("__main__", ".job_object")

for module in pkgutil.walk_packages(orchestrator.__path__, "orchestrator."):
    if not module.name.endswith(_NOT_FOR_IMPORT):
        with suppress(ImportError):  # of an extra
            importlib.import_module(module.name)
for name in ("structlog", "tests.support.dying", "tests.support.trivial"):
    importlib.import_module(name)

models = [Value]
for model in models:
    model.model_rebuild()
    models += model.__subclasses__()
diagnose_stream(io.BufferedReader(io.BytesIO(b"a.c:1:1: error: this compiles the rules")))
for template in pages._environment().list_templates(["html"]):
    pages._environment().get_template(template)
tags._builds()
read_service_models_once()
gc.freeze()
