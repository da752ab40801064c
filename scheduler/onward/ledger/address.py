"""Where Redis is: one URL, read once, for both the ledger and Celery's broker."""

import ssl
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import SentinelConnectionPool

from onward.errors import ConfigError
from onward.flows.names import nearest
from onward.ledger.sentinels import MasterConnection, MasterTlsConnection, Sentinels

CONNECT_TIMEOUT = 2.0
_FORMS = (
    "redis://[user:password@]host:6379/0, rediss://... for TLS, unix:///path/redis.sock?db=0, "
    "or sentinel://[user:password@]host:26379,host2:26379/master-name/0"
)
_TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs", "ssl_check_hostname")
_OPTIONS = ("db", "username", "password", "sentinel_password", *_TLS_OPTIONS)
_CERT_REQS = {"none": ssl.CERT_NONE, "optional": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}


@dataclass(frozen=True)
class Address:
    """A parsed URL. Its `repr` and `label` hold no password."""

    hosts: tuple[tuple[str, int], ...] = ()
    path: str | None = None
    master: str | None = None
    db: int = 0
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    sentinel_password: str | None = field(default=None, repr=False)
    tls: dict[str, Any] | None = None

    @property
    def label(self) -> str:
        """The server, for messages."""
        return self.path or ",".join(f"{host}:{port}" for host, port in self.hosts)

    @property
    def sentinel_options(self) -> dict[str, Any]:
        """How to talk to the sentinels themselves."""
        tls = {"ssl": True, **self.tls} if self.tls else {}
        times = {"socket_timeout": 0.5, "socket_connect_timeout": 0.5}
        return {"password": self.sentinel_password, "retry": Retry(NoBackoff(), 0), **times, **tls}

    @cached_property
    def sentinels(self) -> Sentinels | None:
        """Who the master is, for every connection to this address."""
        return Sentinels(self.hosts, self.master, self.sentinel_options) if self.master else None

    def pool(self, timeout: float) -> redis.ConnectionPool:
        """A source of connections that never retry by themselves."""
        options: dict[str, Any] = {
            "db": self.db,
            "username": self.username,
            "password": self.password,
            "socket_timeout": timeout,
            "socket_connect_timeout": min(timeout, CONNECT_TIMEOUT),
            "protocol": 2,
            "max_connections": 2**31,
            "retry": Retry(NoBackoff(), 0),
        }
        if self.path:
            return redis.ConnectionPool(redis.UnixDomainSocketConnection, path=self.path, **options)
        options |= {"socket_keepalive": True, **(self.tls or {})}
        if self.master:
            options["connection_class"] = MasterTlsConnection if self.tls else MasterConnection
            return SentinelConnectionPool(self.master, self.sentinels, **options)  # type: ignore[no-untyped-call]
        (host, port), kind = self.hosts[0], redis.SSLConnection if self.tls else redis.Connection
        return redis.ConnectionPool(kind, host=host, port=port, **options)

    def celery_urls(self) -> list[str]:
        """The same server in kombu's spelling: one URL, or one for each sentinel."""
        user, password = quote(self.username or "", safe=""), quote(self.password or "", safe="")
        login = f"{user}:{password}@" if user or password else ""
        if self.path:
            return [f"redis+socket://{login}{quote(self.path)}?virtual_host={self.db}"]
        scheme = "sentinel" if self.master else "redis"
        hosts = [(f"[{host}]" if ":" in host else host, port) for host, port in self.hosts]
        return [f"{scheme}://{login}{host}:{port}/{self.db}" for host, port in hosts]


def parse_url(url: str) -> Address:
    """Raises `ConfigError`, which never repeats the URL, since it may hold a password."""
    try:
        return _parse(url)
    except ConfigError:
        raise
    except (ValueError, KeyError):
        raise ConfigError(
            f"the Redis URL cannot be read; write {_FORMS}, with special characters in the password percent-encoded"
        ) from None


def _parse(url: str) -> Address:
    parts = urlsplit(url)
    query = dict(parse_qsl(parts.query, strict_parsing=bool(parts.query)))
    login, _, places = parts.netloc.rpartition("@")
    user, _, password = login.partition(":")
    if parts.fragment or "@" in parts.path or any("@" in name for name in query):
        raise ValueError
    for name in query.keys() - set(_OPTIONS):
        if "@" in parts.query:
            raise ValueError  # the name may be part of a password with a "?" in it
        raise ConfigError(f"the Redis URL has the unknown option {name!r}{nearest(name, _OPTIONS)}")
    if parts.scheme in ("redis", "sentinel", "unix") and (lost := sorted(query.keys() & _TLS_OPTIONS)):
        raise ConfigError(
            f"the Redis URL has {lost[0]}, but {parts.scheme}:// is not encrypted; "
            "write rediss:// or sentinels:// for TLS, or leave the option out"
        )
    if "sentinel_password" in query and parts.scheme in ("redis", "rediss", "unix"):
        raise ConfigError("the Redis URL has sentinel_password, which is for sentinel:// and sentinels:// alone")
    common: dict[str, Any] = {
        "username": unquote(user) or query.get("username"),
        "password": unquote(password) or query.get("password"),
    }
    if parts.scheme == "unix" and parts.path and not places:
        return Address(path=unquote(parts.path), db=int(query.get("db", 0)), **common)
    port = {"redis": 6379, "rediss": 6379, "sentinel": 26379, "sentinels": 26379}[parts.scheme]
    hosts = [urlsplit(f"//{place}") for place in places.split(",")]
    segments = [unquote(segment) for segment in parts.path.split("/") if segment]
    master = segments.pop(0) if parts.scheme.startswith("sentinel") and segments else None
    if len(segments) > 1 or not all(host.hostname for host in hosts) or (port == 26379) != bool(master):
        raise ValueError
    if len(hosts) > 1 and not master:
        raise ValueError
    return Address(
        hosts=tuple((str(host.hostname), host.port or port) for host in hosts),
        master=master,
        db=int(segments[0] if segments else query.get("db", 0)),
        sentinel_password=query.get("sentinel_password"),
        tls=_tls(query) if parts.scheme in ("rediss", "sentinels") else None,
        **common,
    )


def _tls(query: dict[str, str]) -> dict[str, Any]:
    options: dict[str, Any] = {name: query[name] for name in _TLS_OPTIONS if name in query}
    options["ssl_cert_reqs"] = _CERT_REQS[query.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")]
    checks = query.get("ssl_check_hostname", "true").lower() != "false"
    options["ssl_check_hostname"] = checks and options["ssl_cert_reqs"] != ssl.CERT_NONE
    return options
