"""Who may reach Flower, and who may change anything through it. This holds for Flower's own pages and API too."""

import ipaddress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from tornado.httputil import HTTPServerRequest
from tornado.web import HTTPError, RequestHandler

from onward.errors import ConfigError

LOOPBACK = "127.0.0.1"


def has_auth(options: Any) -> bool:
    """Whether Flower asks for a login."""
    return bool(options.basic_auth or options.auth)


def is_loopback(host: str) -> bool:
    """By its spelling alone: a name that merely resolves to this machine may belong to anybody."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def settle_address(options: Any) -> None:
    """Listen on loopback unless told otherwise, and refuse any other address without auth."""
    for login in options.basic_auth or ():
        if not all(login.partition(":")):
            raise ConfigError("each login in --basic-auth or FLOWER_BASIC_AUTH must be user:password, with both parts")
    options.address = options.address or LOOPBACK
    if not (options.unix_socket or is_loopback(options.address) or has_auth(options)):
        raise ConfigError(
            f"Flower would show and change runs for anybody who can reach {options.address}; set "
            f"FLOWER_BASIC_AUTH=user:password or --auth, or leave the address at {LOOPBACK}"
        )
    if not 0 <= options.port <= 65535:
        raise ConfigError(f"the port is {options.port}; it must be from 0 to 65535")


def is_foreign(request: HTTPServerRequest, options: Any) -> bool:
    """Without auth, another site could point its own name at this machine and then read the pages as its own."""
    return not has_auth(options) and not is_loopback(request.host_name)


class ForeignHost(RequestHandler):
    """Refuses whatever it is asked."""

    def check_xsrf_cookie(self) -> None:
        """Nothing will be changed."""

    def prepare(self) -> None:
        self.set_status(403)
        self.set_header("Content-Type", "text/plain")
        self.finish("Without auth, Flower answers only to localhost. Set FLOWER_BASIC_AUTH to use another name.\n")


class Guard(RequestHandler):
    """Flower itself asks for a token only with OAuth, and can be told to let any site read its answers."""

    def set_default_headers(self) -> None:
        super().set_default_headers()
        self.clear_header("Access-Control-Allow-Origin")
        self.set_header("X-Frame-Options", "SAMEORIGIN")

    def check_xsrf_cookie(self) -> None:
        # Cookies are shared between the ports of one host, so the token alone would not keep a neighbour out.
        site, origin = self.request.headers.get("Sec-Fetch-Site"), self.request.headers.get("Origin")
        if site != "same-origin" and (site or (origin and urlsplit(origin).netloc != self.request.host)):
            raise HTTPError(403, "Another site may not change anything here")
        RequestHandler.check_xsrf_cookie(self)


@cache
def guarded(handler: type[RequestHandler]) -> type[RequestHandler]:
    """The same handler behind the guard."""
    return type(handler.__name__, (Guard, handler), {})
