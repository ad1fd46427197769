"""Who may call: the key, and the checks that keep other web sites out of a server that has none."""

import hmac
import ipaddress
import re
import secrets
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from kmeansd.runtime.settings import Settings
from kmeansd.schema.errors import ForbiddenError, UnauthorizedError, quoted
from kmeansd.storage.folders import lock_file

PROBES = ("/healthz", "/readyz")
_PUBLIC = re.compile(r"/(healthz|readyz|docs|openapi\.json|(static|docs)/.*|)")
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:]*))(?::\d*)?")


def choose_key(settings: Settings, bound_to: str) -> str | None:
    if settings.api_key:
        return settings.api_key.get_secret_value()
    if settings.open or ipaddress.ip_address(bound_to).is_loopback:
        return None
    path = settings.data_dir / "api-key"
    key = _load_or_create_key(path)
    print(f"API key: {key}", flush=True)
    print(f"Send it as 'Authorization: Bearer KEY'. It is kept in {path}; KMEANSD_API_KEY overrides it.", flush=True)
    return key


def _load_or_create_key(path: Path) -> str:
    """The key stays the same after a restart, and for every server on the data folder."""
    path.touch(mode=0o600)
    with lock_file(path):
        if not path.read_text().strip():
            path.write_text(secrets.token_urlsafe(32) + "\n")
        return path.read_text().strip()


class Access:
    def __init__(self, key: str | None, allowed_hosts: Iterable[str]) -> None:
        self.key = key.encode() if key else None
        self._allowed = {_parse_host(host.encode()) for host in allowed_hosts}

    def check(self, path: str, headers: dict[bytes, bytes]) -> None:
        host = headers.get(b"host", b"localhost")
        if (origin := headers.get(b"origin")) is not None and not _is_same_origin(origin, host, headers):
            raise ForbiddenError("Requests from another web origin are refused.")
        if self.key is None:
            self._check_host(_parse_host(host), path)
        elif not _has_key(self.key, headers.get(b"authorization", b"")) and not _PUBLIC.fullmatch(path):
            raise UnauthorizedError("This server needs its API key, as the header 'Authorization: Bearer KEY'.")

    def _check_host(self, name: str, path: str) -> None:
        """A web site can point its own name at us, and so pass for our origin."""
        if name == "localhost" or name in self._allowed or "*" in self._allowed:
            return
        address = _parse_address(name)
        if address is None or not (address.is_loopback or address.is_unspecified or path in PROBES):
            raise ForbiddenError(
                f"The host {quoted(name)} is not served without a key. Add it to KMEANSD_ALLOWED_HOSTS, "
                "or set KMEANSD_API_KEY."
            )


def _has_key(key: bytes, authorization: bytes) -> bool:
    scheme, _, token = authorization.partition(b" ")
    return hmac.compare_digest(token.strip(), key) and scheme.lower() == b"bearer"


def _is_same_origin(origin: bytes, host: bytes, headers: dict[bytes, bytes]) -> bool:
    # A proxy may have rewritten Host; a page cannot forge the browser's own verdict.
    return origin.partition(b"://")[2].lower() == host.lower() or headers.get(b"sec-fetch-site") == b"same-origin"


@lru_cache(64)
def _parse_host(host: bytes) -> str:
    text = host.decode("latin-1").lower()
    match = _HOST.fullmatch(text)
    return (match[1] or match[2]).removesuffix(".") if match else text


@lru_cache(64)
def _parse_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
