"""docs/json.md says what the program writes."""

import json
import re

from tests.report.nights import LINUX, day, failed, finish, night
from tests.support.manual import page


def test_every_json_key_is_described(folder_store):
    finish(folder_store, night(day(1), {LINUX: failed()}))
    tonight = json.loads(folder_store.get("status/night.json").data)
    project = json.loads(folder_store.get("status/projects/core.json").data)
    keys = {*tonight, *tonight["jobs"][0], *tonight["groups"][0], *project, *project["targets"][0]}
    assert keys - set(re.findall(r"`(\w+)`", page("json"))) == set()
