"""What all of Onward's pages share: Flower's auth and look, read-only mode, and errors in plain words."""

import asyncio
import base64
import json
from collections.abc import Callable
from concurrent.futures import Future
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ParamSpec, TypeVar
from urllib.parse import quote, urlencode

from tornado.web import HTTPError, authenticated

from onward.app import App
from onward.errors import InputError, NotFoundError, NoValueError, OnwardError, ReplayError, UnavailableError
from onward.values.secrets import MASK
from onward.web import formats
from onward.web.flower_parts import BaseHandler

P = ParamSpec("P")
T = TypeVar("T")

_STATUSES = {NotFoundError: 404, NoValueError: 404, InputError: 400, ReplayError: 409, UnavailableError: 503}


class Page(BaseHandler):  # type: ignore[misc]
    """A page of Onward's. Nothing in it runs before the login is checked."""

    tab = "runs"

    @authenticated
    def prepare(self) -> None:
        self.set_header("Cache-Control", "no-store")
        if self.request.method == "POST" and self.read_only:
            raise HTTPError(403, "Flower is in read-only mode")

    @property
    def app(self) -> App:
        """The app that is shown."""
        return self.application.onward  # type: ignore[no-any-return]

    @property
    def read_only(self) -> bool:
        """Whether changes are refused."""
        return bool(self.application.options.read_only)

    @property
    def operator(self) -> str:
        """Who is recorded as having acted."""
        if isinstance(self.current_user, str):
            return self.current_user
        if self.application.options.basic_auth:
            return base64.b64decode(self.request.headers["Authorization"].split()[1]).decode().partition(":")[0]
        return "Flower"

    async def aside(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Make a call that waits for Redis, off the event loop."""
        future: Future[T] = self.application.readers.submit(call, *args, **kwargs)
        return await asyncio.wrap_future(future)

    def link(self, *path: object, **query: object) -> str:
        """An address under Flower's prefix. What is `None` is left out of the query."""
        given = urlencode({name: value for name, value in query.items() if value is not None}, quote_via=quote)
        where = "".join(f"/{quote(str(part), safe='')}" for part in path)
        return f"{self.application.root}{where}{'?' * bool(given)}{given}"

    def show(self, template: str, **values: object) -> None:
        """Answer with one of our templates."""
        self.render(f"onward/{template}.html", **values)

    def get_template_namespace(self) -> dict[str, Any]:
        ours = {"link": self.link, "fmt": formats, "read_only": self.read_only, "token": self._token_field}
        ours["here"] = self.request.uri  # Flower's script takes a link that is only a fragment for one of its tabs
        return super().get_template_namespace() | ours  # type: ignore[no-any-return]

    @cached_property
    def _token_field(self) -> str:
        return self.xsrf_form_html()  # type: ignore[no-any-return]

    def text(self, name: str) -> str | None:
        """An argument exactly as it was sent, or `None` if it is empty. Templates escape it."""
        given = self.request.arguments.get(name)
        return self.decode_argument(given[-1], name) or None if given else None

    def number(self, name: str) -> int:
        """An argument that counts something. It is 0 if it is empty."""
        given = self.text(name) or "0"
        if not (given.isascii() and given.isdigit() and len(given) < 10):
            raise InputError(f"{name} is {given!r}; it must be a whole number of 0 or more")
        return int(given)

    def time(self, name: str) -> datetime | None:
        """An argument that is a time, in UTC unless it says otherwise."""
        if (given := self.text(name)) is None:
            return None
        try:
            moment = datetime.fromisoformat(given)
        except ValueError:
            raise InputError(f"{name} is {given!r}; write a time as in 2030-01-31T09:30") from None
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

    def json(self, name: str, what: str) -> Any:
        """An argument that is JSON. It is null if it is empty."""
        given = (self.text(name) or "").strip() or "null"
        if MASK in given:
            raise InputError(f"{what} holds a masked secret; type the secret itself in its place")
        try:
            return json.loads(given)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{what} is not JSON ({error}); text needs its double quotes") from None

    def log_exception(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not isinstance(error, OnwardError):
            super().log_exception(kind, error, traceback)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        if not isinstance(error, OnwardError):
            super().write_error(status_code, **details)
            return
        self.set_status(next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500))
        self.show("problem", problem=str(error))
