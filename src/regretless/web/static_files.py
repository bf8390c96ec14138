"""The files in `static/`, which the playground and the service's dashboard serve."""

from pathlib import Path
from typing import NamedTuple

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class StaticFile(NamedTuple):
    """The Content-Type header and the body of a response."""

    content_type: str
    body: bytes


def read_static_files(application: str) -> dict[str, StaticFile]:
    """Read all files of a front end, so that no request's path ever reaches the file system.

    Args:
        application: "playground" or "dashboard".

    Returns:
        The shared files and the application's own, by relative URL path. Its HTML page has the path "".
    """
    assets = [*_STATIC_DIRECTORY.glob("*"), *_STATIC_DIRECTORY.glob(f"{application}/*")]
    paths = {
        path.relative_to(_STATIC_DIRECTORY).as_posix(): path for path in assets if path.suffix != ".html"
    }
    paths[""] = _STATIC_DIRECTORY / f"{application}.html"
    return {
        url_path: StaticFile(f"{_MEDIA_TYPES[path.suffix]}; charset=utf-8", path.read_bytes())
        for url_path, path in paths.items()
        if path.suffix in _MEDIA_TYPES
    }
