"""Builds the OpenAPI document, and renders it as an HTML page without scripts or external resources."""

import inspect
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2
import msgspec

from regretless.service import limits
from regretless.service.http.auth import Role
from regretless.service.http.routes import OPERATIONS, Operation
from regretless.service.schemas import NAME_PATTERN, DecisionRequest, Refusal

_ERROR_DESCRIPTIONS = {
    400: "The request is malformed or invalid for this bandit. Nothing changed.",
    401: "The token is missing or invalid.",
    403: "The token, the Host header or the Origin header does not permit this request.",
    404: "The bandit or arm does not exist.",
    408: f"The body was not received within {limits.BODY_TIMEOUT_SECONDS:g} seconds. Nothing changed.",
    409: "The bandit is paused, or the change would discard its model or exceed a limit. Nothing changed.",
    412: "If-None-Match was sent, and the bandit already exists. Nothing changed.",
    413: f"The body exceeds {limits.MAX_BODY_BYTES:,} bytes, or the batch exceeds its CPU time. Nothing changed.",
    503: "The service is overloaded or its database has failed. The request may have been committed; retry it.",
}
_NAME_PARAMETER = {
    "name": "name",
    "in": "path",
    "required": True,
    "schema": {"type": "string", "pattern": NAME_PATTERN},
}


def build_document(has_tokens: bool) -> dict[str, Any]:
    """Return the OpenAPI document. With `has_tokens`, it declares bearer authentication on the operations."""
    body_types = [
        body_type for operation in OPERATIONS for body_type in (operation.body_type, operation.response_type)
    ]
    body_types = [
        Refusal,
        *(body_type for body_type in body_types if body_type is not None and not isinstance(body_type, str)),
    ]
    schemas, components = msgspec.json.schema_components(
        body_types, ref_template="#/components/schemas/{name}"
    )
    # The field is optional in the decoder only so that `resolve_bandit_config` can give a detailed error.
    components["BanditRequest"]["required"].append("reward_window")
    content_by_type = {
        body_type: {"application/json": {"schema": schema}}
        for body_type, schema in zip(body_types, schemas, strict=True)
    }
    paths: dict[str, Any] = {}
    for operation in OPERATIONS:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _build_operation_object(
            operation, content_by_type, has_tokens
        )
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "regretless",
            "version": version("regretless"),
            "description": "Bandits over HTTP. Every decision and reward is committed before its response is sent.",
        },
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _build_operation_object(
    operation: Operation, content_by_type: dict[Any, Any], has_tokens: bool
) -> dict[str, Any]:
    response = {
        "description": "Success.",
        "content": content_by_type.get(operation.response_type, {operation.response_type: {}}),
    }
    statuses = (403, 503) if operation.role == Role.ANYONE else _ERROR_DESCRIPTIONS
    parameters = [
        {"name": name, "in": location, "description": description, "schema": msgspec.json.schema(value_type)}
        for name, (location, value_type, description) in operation.parameters.items()
    ]
    operation_object: dict[str, Any] = {
        "operationId": operation.id,
        "summary": inspect.getdoc(operation.handler),
        "tags": [operation.role.name.lower()],
        "parameters": [_NAME_PARAMETER | {"example": "headline"}] * ("{name}" in operation.path) + parameters,
        "responses": {"200": response}
        | ({"201": response | {"description": "Created."}} if operation.method == "PUT" else {})
        | {
            str(status): {"description": _ERROR_DESCRIPTIONS[status], "content": content_by_type[Refusal]}
            for status in statuses
            if status != 412 or operation.method == "PUT"
        },
        "security": [{"token": []}] if has_tokens and operation.role != Role.ANYONE else [],
    }
    if operation.body_type is not None:
        media = content_by_type[operation.body_type]["application/json"] | {"example": operation.body_example}
        is_required = operation.body_type is not DecisionRequest
        operation_object["requestBody"] = {"required": is_required, "content": {"application/json": media}}
    return operation_object


def render_docs_page(document: dict[str, Any]) -> str:
    """Render the OpenAPI `document` as HTML."""
    source = files("regretless.service.http").joinpath("docs.html").read_text("utf-8")
    return jinja2.Template(source, autoescape=True).render(
        api=document, error_descriptions=_ERROR_DESCRIPTIONS
    )
