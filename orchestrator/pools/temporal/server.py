"""Connect to the Temporal server, by Temporal's own variables and configuration file."""

import asyncio
import re
from datetime import timedelta
from functools import cache

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    DescribeWorkflowExecutionRequest,
    DescribeWorkflowExecutionResponse,
)
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode
from tenacity import AsyncRetrying, retry_if_exception, stop_after_delay, wait_random_exponential

from orchestrator.errors import UnreachableError, UsageError

#: The SDK raises RuntimeError when it cannot connect.
FAULTS = (RPCError, RuntimeError, TimeoutError)
ONE_REQUEST = timedelta(seconds=15)

_DEFAULT_ADDRESS = "localhost:7233"
_PASSING = {
    RPCStatusCode.ABORTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.UNKNOWN,
}


class Server:
    """A Temporal server's address and credentials."""

    def __init__(self) -> None:
        try:
            self._settings = ClientConfig.load_client_connect_config()
        except (OSError, RuntimeError, ValueError) as error:
            raise UsageError(f"Temporal's settings cannot be read: {error}") from None
        self.address = self._settings.setdefault("target_host", _DEFAULT_ADDRESS)

    async def connect(self, *, patience: float = 0, timeout: float = 10) -> Client:
        """Connect to the server, trying for `patience` seconds with `timeout` for each try."""
        try:
            return await retrying(patience)(self._connect, timeout)
        except ValueError as error:
            raise UsageError(f"Temporal's settings are wrong: {error}") from None
        except FAULTS as error:
            raise self.error(error) from None

    def error(self, fault: BaseException) -> UnreachableError:
        """A fault of the SDK as our own error, with what to check."""
        return UnreachableError(
            f"cannot use Temporal at {self.address}: {_essence(fault)}; check the server, and "
            "TEMPORAL_ADDRESS, TEMPORAL_NAMESPACE and the TLS settings"
        )

    async def _connect(self, timeout: float) -> Client:
        async with asyncio.timeout(timeout):
            client = await Client.connect(**self._settings, runtime=_quiet_runtime())
            # Connecting proves neither the namespace nor our rights in it.
            request = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(request)
        return client


def retrying(patience: float) -> AsyncRetrying:
    """A retrier that repeats a request after passing faults, for `patience` seconds."""
    return AsyncRetrying(
        retry=retry_if_exception(is_passing),
        wait=wait_random_exponential(multiplier=0.2, max=2),
        stop=stop_after_delay(patience),
        reraise=True,
    )


def is_passing(fault: BaseException) -> bool:
    """Whether the request may succeed if it is repeated."""
    return fault.status in _PASSING if isinstance(fault, RPCError) else isinstance(fault, FAULTS)


def is_gone(fault: BaseException) -> bool:
    """Whether the server says that it has no such workflow."""
    return isinstance(fault, RPCError) and fault.status == RPCStatusCode.NOT_FOUND


async def describe(client: Client, workflow_id: str) -> DescribeWorkflowExecutionResponse | None:
    """The workflow's description, or None if it is gone.

    Unlike the SDK's method it hides no outage behind retries.
    """
    request = DescribeWorkflowExecutionRequest(namespace=client.namespace)
    request.execution.workflow_id = workflow_id
    try:
        return await client.workflow_service.describe_workflow_execution(
            request, timeout=ONE_REQUEST
        )
    except RPCError as error:
        if is_gone(error):
            return None
        raise


def worker_of(description: DescribeWorkflowExecutionResponse) -> str | None:
    """The worker that has taken the workflow's job."""
    waiting = PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    taken = (activity for activity in description.pending_activities if activity.state != waiting)
    return next((activity.last_worker_identity for activity in taken), None)


@cache
def _quiet_runtime() -> Runtime:
    """A runtime for the SDK whose core prints no lines of its own among our results."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


def _essence(fault: BaseException) -> str:
    """The innermost message of the nested Rust errors that the SDK quotes whole."""
    inner = re.findall(r'(?:message|error): "([^"]+)"|error: (\w+\([\w(]+\)+)', str(fault))
    text = "".join(inner[-1]) if inner else str(fault)
    return text.rstrip(".") or "no answer"
