"""The service's exceptions and their HTTP status codes. Any other `InputError` is a 400."""

from regretless.core.errors import InputError
from regretless.storage.sql.bandit_lookup import UnknownBanditError


class NotFoundError(InputError):
    """The requested bandit or arm does not exist."""


class ConflictError(InputError):
    """The request conflicts with the bandit's current state."""


class AlreadyExistsError(InputError):
    """A create-only request named an existing bandit."""


class RequestTooLargeError(InputError):
    """The request exceeds a size or CPU time limit."""


class RequestTimeoutError(InputError):
    """The request body was not received within the timeout."""


class ServiceUnavailableError(Exception):
    """The service is temporarily unavailable. The request can be retried."""


class BanditBusyError(ServiceUnavailableError):
    """The job changed nothing, because its bandit has a backlog. `GroupCommitter` retries it until timeout."""

    def __init__(self, name: str) -> None:
        super().__init__(f"bandit {name} is still applying earlier outcomes; retry later")


HTTP_STATUS_BY_ERROR: dict[type[Exception], int] = {
    NotFoundError: 404,
    UnknownBanditError: 404,
    RequestTimeoutError: 408,
    ConflictError: 409,
    AlreadyExistsError: 412,
    RequestTooLargeError: 413,
    InputError: 400,
    ServiceUnavailableError: 503,
}
