"""A user who reads the index without credentials, all the while that it changes."""

import hashlib
import itertools
import re
import shutil
import threading
from collections import Counter
from urllib.parse import unquote, urldefrag, urljoin

import requests

from orchestrator.verify.wheel import verify_wheel
from tests.support.installers import INSTALLERS, install

CHANNELS, VARIANTS = ("nightly", "complete"), ("cpu", "xpu")

_PAIR = """
import importlib.metadata as m, app, core
assert app.answer() == core.answer() == 42
assert m.requires("app") == ["core==" + m.version("core").partition("+")[0]], m.requires("app")
"""


class Reader(threading.Thread):
    """`broken` gets a line for each promise that it finds broken."""

    def __init__(self, url, folder):
        super().__init__(daemon=True)
        self.counts, self.broken, self.stop = Counter(), [], threading.Event()
        self._url, self._folder, self._hashes = url, folder, {}
        folder.mkdir()

    def run(self):
        for choice in itertools.cycle(itertools.product(VARIANTS, CHANNELS, INSTALLERS)):
            try:
                self.read(*choice)
            except Exception as error:
                self.broken.append(f"{choice}: {error!r}")
            if self.stop.wait(1):
                return

    def read(self, variant, channel, installer):
        index = f"{self._url}whl/{channel}/{variant}/"
        for page in (f"{index}core/", f"{index}app/"):
            for link in self._links(page):
                self._follow(page, link)
        installed = install(installer, self._folder / "environment", index, "app")
        installed.run(_PAIR)
        shutil.rmtree(self._folder / "environment")
        self.counts[f"installs with {installer}"] += 1

    def _links(self, page):
        answer = requests.get(page, timeout=60)
        answer.raise_for_status()
        return [urljoin(page, href) for href in re.findall(r'href="([^"]+)"', answer.text)]

    def _follow(self, page, link):
        url, fragment = urldefrag(link)
        wheel, metadata = (requests.get(url + end, timeout=60) for end in ("", ".metadata"))
        self.counts["links followed"] += 1
        if not (wheel.ok and metadata.ok):
            # Retention gives no grace here, so the page may have changed since.
            assert link not in self._links(page), f"dead link {url}"
            return
        name, digest = unquote(url.rpartition("/")[2]), hashlib.sha256(wheel.content).hexdigest()
        assert fragment == f"sha256={digest}", f"{name} is not what its page says"
        if name not in self._hashes:
            (self._folder / name).write_bytes(wheel.content)
            assert verify_wheel(self._folder / name).ok, f"{name} does not verify"
            self.counts["wheels seen"] += 1
        assert self._hashes.setdefault(name, digest) == digest, f"the hash of {name} changed"
