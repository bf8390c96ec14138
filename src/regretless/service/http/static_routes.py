"""The dashboard's files and the API documentation. They contain no data, so they require no token."""

import msgspec

from regretless.service.http import openapi
from regretless.service.http.rsgi import RawResponse
from regretless.web.static_files import read_static_files

_HTML_MEDIA_TYPE = "text/html; charset=utf-8"
_HEADERS = [
    (
        "content-security-policy",
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'",
    ),
    ("cache-control", "no-cache"),
]


def build_static_responses(has_tokens: bool) -> dict[str, RawResponse]:
    """Return the responses by URL path. All files are read now, so no request path reaches the file system."""
    document = openapi.build_document(has_tokens)
    pages = {
        "/openapi.json": ("application/json", msgspec.json.encode(document)),
        "/docs": (_HTML_MEDIA_TYPE, openapi.render_docs_page(document).encode()),
    }
    pages |= {f"/dashboard/{path}": file for path, file in read_static_files("dashboard").items()}
    redirect = RawResponse(_HTML_MEDIA_TYPE, b"", [("location", "dashboard/")], 307)
    return {path: RawResponse(*page, _HEADERS) for path, page in pages.items()} | {
        "/": redirect,
        "/dashboard": redirect,
    }
