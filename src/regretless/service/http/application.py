"""The RSGI application: routes requests, checks access, and converts exceptions to error responses."""

import difflib
import re
import time
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import cache
from typing import Any, cast
from urllib.parse import parse_qsl

import msgspec
from granian.rsgi import Headers, Scope

from regretless.core.errors import InputError, create_unknown_name_error
from regretless.service.errors import HTTP_STATUS_BY_ERROR
from regretless.service.http.auth import AccessControl, Role
from regretless.service.http.routes import BANDIT_PATH, OPERATIONS, CreatedResponse, Operation, RequestContext
from regretless.service.http.rsgi import RawResponse, RsgiProtocol, read_body, send_json, send_raw_response
from regretless.service.http.static_routes import build_static_responses
from regretless.service.runtime.group_commit import GroupCommitter
from regretless.service.runtime.replica_cache import logger
from regretless.service.schemas import NAME_PATTERN, Refusal

_NAME_REGEX = re.compile(NAME_PATTERN)
_BANDIT_PATH_REGEX = re.compile(BANDIT_PATH.format(name="([^/]+)"))
_MAX_ERROR_LENGTH = 1000
_DECODE_ERRORS = msgspec.DecodeError, UnicodeDecodeError, RecursionError
_decode_row = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_rows = msgspec.json.Decoder(list[dict[str, msgspec.Raw]]).decode


class Application:
    def __init__(self, committer: GroupCommitter, access: AccessControl) -> None:
        self._committer, self._access = committer, access
        self._static_responses = build_static_responses(bool(access.tokens))
        self._get_latency_histogram = cache(committer.metrics.request_seconds.labels)
        # [path][method]: (operation, decoder).
        self._routes: dict[str, dict[str, tuple[Operation, Any]]] = {}
        for operation in OPERATIONS:
            decode = operation.body_type and msgspec.json.Decoder(operation.body_type).decode
            self._routes.setdefault(operation.path, {})[operation.method] = operation, decode
            if operation.role is Role.ANYONE:  # Monitors probe with HEAD.
                self._routes[operation.path]["HEAD"] = operation, decode

    async def __rsgi__(self, scope: Scope, protocol: RsgiProtocol) -> None:
        start, path, name = time.perf_counter(), scope.path, ""
        if match := _BANDIT_PATH_REGEX.match(path):
            path, name = BANDIT_PATH + path[match.end() :], match[1]
        if (route := self._routes.get(path, {}).get(scope.method)) is None:
            return await self._handle_unrouted_request(scope, protocol, path, name)
        (operation, decode), headers = route, scope.headers
        if denial := self._access.check_access(headers, operation.role):
            status, response = denial[0], Refusal(denial[1])
        else:
            try:
                body = await read_body(protocol, headers) if decode else b""
                parameters = _parse_parameters(operation, scope.query_string, headers)
                decoded_body = decode and _decode_body(decode, body, operation.body_type)
                request = RequestContext(
                    self._committer,
                    _validate_bandit_name(name),
                    decoded_body,
                    len(body),
                    parameters,
                    scope.http_version != "1",
                )
                result = await operation.handler(request)
                status, response = (201, result.body) if type(result) is CreatedResponse else (200, result)
            except Exception as error:
                status, response = _build_error_response(error)
        if operation.role is Role.ADMIN and status < 300 and operation.method != "GET":
            logger.info(operation.id, extra={"fields": {"bandit": name, "status": status}})
        if isinstance(response, RawResponse):
            await send_raw_response(protocol, response)
        else:
            send_json(protocol, status, response)
        self._get_latency_histogram(operation.id, status).observe(time.perf_counter() - start)

    async def _handle_unrouted_request(
        self, scope: Scope, protocol: RsgiProtocol, path: str, name: str
    ) -> None:
        """Respond to a request that matches no operation, with a static page, a 404 or a 405."""
        allowed_methods = ", ".join(self._routes.get(path, ["GET", "HEAD"]))
        if path not in self._routes and path not in self._static_responses:
            known_paths = [route.format(name=name[:64] or "NAME") for route in self._routes]
            close_matches = difflib.get_close_matches(scope.path[:200], known_paths, n=1)
            hint = f"did you mean {close_matches[0]}? See" if close_matches else "see"
            send_json(protocol, 404, Refusal(f"unknown path; {hint} /docs"))
        elif path in self._routes or scope.method not in ("GET", "HEAD"):
            is_create_attempt = scope.method == "POST" and path in (BANDIT_PATH, "/v1/bandits")
            fix = "create a bandit with PUT /v1/bandits/NAME" if is_create_attempt else "see /docs"
            send_json(
                protocol,
                405,
                Refusal(f"this path allows {allowed_methods}; {fix}"),
                [("allow", allowed_methods)],
            )
        elif denial := self._access.check_access(scope.headers, Role.ANYONE):
            send_json(protocol, denial[0], Refusal(denial[1]))
        else:
            await send_raw_response(protocol, self._static_responses[path])


def _validate_bandit_name(name: str) -> str:
    if name and not _NAME_REGEX.fullmatch(name):
        raise InputError(
            f"{name!r:.80} is not a valid bandit name; "
            "use up to 64 letters, digits and _ . -, starting with a letter or digit"
        )
    return name


def _decode_body(decode: Callable[[bytes], object], body: bytes, body_type: object) -> object:
    body = body.removeprefix(BOM_UTF8).strip() or b"{}"
    try:
        return decode(body)
    except _DECODE_ERRORS as error:
        message = _describe_unknown_field(body, body_type)
        raise InputError(message or f"invalid JSON body: {error!s:.300}; see /docs") from None


def _describe_unknown_field(body: bytes, body_type: object) -> str | None:
    """Return the error message for the first key in `body` that is not a field of `body_type`, if any."""
    type_info = msgspec.inspect.type_info(body_type)
    is_batch = isinstance(type_info, msgspec.inspect.ListType)
    row_type = cast(msgspec.inspect.StructType, getattr(type_info, "item_type", type_info))
    field_names = [field.encode_name for field in row_type.fields]
    try:
        rows = _decode_rows(body) if is_batch else [_decode_row(body)]
    except _DECODE_ERRORS:
        return None
    for row_index, row in enumerate(rows):
        for key in row:
            if key not in field_names:
                prefix = f"row {row_index}: " if is_batch else ""
                return f"{prefix}{create_unknown_name_error('field', key[:80], field_names)}"
    return None


def _parse_parameters(operation: Operation, query: str, headers: Headers) -> dict[str, Any]:
    """Return the validated query and header parameters of `operation`, keyed by name."""
    values: dict[str, Any] = {}
    if query:
        values.update(parse_qsl(query, keep_blank_values=True))
        known_names = [
            name for name, parameter in operation.parameters.items() if parameter.location == "query"
        ]
        for name in values.keys() - known_names:
            raise create_unknown_name_error("parameter", name[:80], known_names)
    for name, (location, value_type, _) in operation.parameters.items():
        if location == "header" and name in headers:
            values[name] = headers.get(name)
            if values[name] is None:
                raise InputError(f"the header {name} must be ASCII text; encode it")
        if name in values:
            try:
                values[name] = msgspec.convert(values[name], value_type, strict=False)
            except msgspec.ValidationError as error:
                raise InputError(f"{name} is not valid: {error}; see /docs") from None
    return values


def _build_error_response(error: Exception) -> tuple[int, Refusal]:
    for error_type, status in HTTP_STATUS_BY_ERROR.items():
        if isinstance(error, error_type):
            return status, Refusal(str(error)[:_MAX_ERROR_LENGTH])
    logger.error("a request failed", exc_info=error)
    return 500, Refusal("internal error; nothing was changed, see the service's log for details")
