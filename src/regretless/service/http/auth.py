"""Access control: bearer tokens, or local clients only if no tokens are configured."""

import enum
import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from granian.rsgi import Headers

from regretless.core.errors import InputError
from regretless.web.host_validation import is_local_host, is_loopback, is_same_origin

DECIDE_TOKEN_VARIABLE, ADMIN_TOKEN_VARIABLE = "REGRETLESS_DECIDE_TOKEN", "REGRETLESS_ADMIN_TOKEN"
_TOKEN_PATTERN = re.compile(r"[!-~]{16,512}")


class Role(enum.IntEnum):
    """Each role has all permissions of the lower roles."""

    ANYONE = 0
    DECIDE = 1
    ADMIN = 2


@dataclass(frozen=True)
class AccessControl:
    """Checks bearer tokens. Without `tokens`, checks Host and Origin to block requests from other web pages."""

    tokens: Mapping[Role, bytes] = field(default_factory=dict, repr=False)

    @classmethod
    def from_environment(cls, host: str, environment: Mapping[str, str]) -> Self:
        """Read the tokens from `environment`. They are optional only if `host` is a loopback address."""
        decide_token, admin_token = (
            environment.get(name, "").strip() for name in (DECIDE_TOKEN_VARIABLE, ADMIN_TOKEN_VARIABLE)
        )
        if not (decide_token or admin_token) and is_loopback(host):
            return cls()
        if (
            not (_TOKEN_PATTERN.fullmatch(decide_token) and _TOKEN_PATTERN.fullmatch(admin_token))
            or decide_token == admin_token
        ):
            reason = "both tokens are required" if is_loopback(host) else f"other machines can reach {host}"
            raise InputError(
                f"{reason}; set {DECIDE_TOKEN_VARIABLE} and {ADMIN_TOKEN_VARIABLE} to two different secrets of "
                "16 or more ASCII characters, such as the output of `openssl rand -hex 32`"
            )
        return cls({Role.DECIDE: decide_token.encode(), Role.ADMIN: admin_token.encode()})

    def check_access(self, headers: Headers, required_role: Role) -> tuple[int, str] | None:
        """Return (HTTP status, message) if a request with `headers` is denied, or None if it is allowed."""
        if not self.tokens:
            host = headers.get("host", "").encode()
            if not is_local_host(host[:300]):
                return (
                    403,
                    "the Host header must be localhost or a loopback address; set tokens to allow others",
                )
            if "origin" in headers and not is_same_origin(headers.get("origin", "").encode(), host):
                return 403, "cross-origin requests are not allowed; call the service from your server"
            return None
        if required_role == Role.ANYONE:
            return None
        scheme, _, token = headers.get("authorization", "").encode().partition(b" ")
        roles = [role for role, secret in self.tokens.items() if hmac.compare_digest(token.strip(), secret)]
        if scheme.lower() != b"bearer" or not roles:
            return 401, "a valid token is required; send the header Authorization: Bearer TOKEN"
        return (
            None
            if roles[0] >= required_role
            else (403, "the decide token does not allow this operation; use the admin token")
        )
