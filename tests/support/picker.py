"""Read the data of the dashboard's install form, as its script does."""

import json
import re

from orchestrator.model.target import Platform
from tests.support.nights import PYTHON


def picked(page, recipe):
    """The commands and notes that a page has for the `cpu` target of this machine."""
    data = json.loads(re.search(r'id="wheels">(.*?)</script>', page)[1])
    wheel = data["recipes"][recipe]["wheels"][f"{PYTHON} {Platform.host()} cpu"]
    return {name: " ".join(data["texts"][n] for n in numbers) for name, numbers in wheel.items()}
