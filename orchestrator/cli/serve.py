"""`nightwheel serve`."""

import logging
from contextlib import closing
from typing import Any

from waitress.server import create_server

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import option
from orchestrator.cli.output import print_result
from orchestrator.errors import NightwheelError
from orchestrator.index.journal import read_index
from orchestrator.index.lookup import index_url
from orchestrator.index.pages.server import PublicSite
from orchestrator.model.channels import NIGHTLY
from orchestrator.store.base import Store


@with_context
def command(
    context: Context,
    host: str = option("--host ADDRESS", "Where to listen; 0.0.0.0 is everywhere.", "127.0.0.1"),
    port: int = option("--port N", "0 takes any free port.", 8000, min=0, max=65535),
    as_json: bool = options.JSON,
) -> None:
    """The private folder `state/` is never served."""
    opened = context.store
    variants = read_index(opened).head.variants
    # Requests that wait for a thread are no fault; waitress would warn of each.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    with closing(_listen(opened, host, port)) as server:
        url = _url(server)
        urls = [index_url(opened, url, NIGHTLY, variant) for variant in variants]
        lines = [f"Serving {opened.location} at {url}", *(f"  {each}" for each in urls)]
        print_result(as_json, {"url": url, "indexes": urls}, lines)
        server.run()
    # waitress returns only after it has swallowed an interrupt.
    raise KeyboardInterrupt


def _listen(store: Store, host: str, port: int) -> Any:
    try:
        return create_server(
            PublicSite(store), host=host, port=port, threads=16, max_request_body_size=1 << 16
        )
    except (OSError, ValueError) as error:
        raise NightwheelError(
            f"cannot listen on {host}:{port} ({error}); choose another --host or --port"
        ) from None


def _url(server: Any) -> str:
    """A name with several addresses gives another kind of server."""
    several = getattr(server, "effective_listen", None)
    host, port = several[0] if several else (server.effective_host, server.effective_port)
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
