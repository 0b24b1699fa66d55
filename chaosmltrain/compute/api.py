"""Compute Engine's clients, paged lists and zone operations."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.gcp import operations
from chaosmltrain.gcp.calls import ONCE, call
from chaosmltrain.gcp.clients import client

_PAGE_SIZE = 500


def service(kind: str, access: Access) -> Any:
    """`kind` is "Instances", "ZoneOperations" or the like. The library takes over a second to import.

    Change things through the `_unary` methods only: the futures of the others poll Google's own endpoint,
    whichever is configured.
    """
    return client(
        getattr(importlib.import_module("google.cloud.compute_v1"), f"{kind}Client"), "compute", access
    )


def paged(
    what: str, method: Callable[..., Any], request: dict[str, Any], field: str, permission: str
) -> list[Any]:
    """Every item, as a bare protobuf message. The library's pager would fetch later pages with no retry."""
    items: list[Any] = []
    request = {**request, "max_results": _PAGE_SIZE}
    while True:
        page = next(call(what, lambda: method(request, **ONCE), permission).pages)
        items += getattr(type(page).pb(page), field)
        if not page.next_page_token:
            return items
        request["page_token"] = page.next_page_token


@dataclass(frozen=True)
class ZoneOperation:
    project: str
    zone: str
    name: str
    # A noun phrase, such as "the stop of worker-1".
    what: str


def progress(access: Access, operation: ZoneOperation) -> operations.Progress:
    request = {"project": operation.project, "zone": operation.zone, "operation": operation.name}
    found = call(
        f"follow {operation.what}",
        lambda: service("ZoneOperations", access).get(request, **ONCE),
        "compute.zoneOperations.get",
    )
    error = describe_errors(found.error.errors) or found.http_error_message or None
    return operations.Progress(found.status == type(found).Status.DONE, error)


def describe_errors(errors: Any) -> str:
    return "; ".join(f"{error.message.rstrip('.')} ({error.code})" for error in errors)


def await_zone_operation(access: Access, operation: ZoneOperation, deadline: Deadline) -> None:
    operations.await_operation(operation.what, lambda: progress(access, operation), deadline)


def find_operation(access: Access, project: str, zone: str, request_id: str) -> str | None:
    """The name of the operation that a request began, if it arrived and Google still keeps the operation."""
    found = paged(
        f"list the operations in {zone}",
        service("ZoneOperations", access).list,
        {"project": project, "zone": zone, "filter": f'clientOperationId = "{request_id}"'},
        "items",
        "compute.zoneOperations.list",
    )
    return next((each.name for each in found if each.client_operation_id == request_id), None)
