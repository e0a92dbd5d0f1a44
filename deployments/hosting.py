"""Work folders' reports and samples, on the server that `serve` starts and behind its password. Nothing else is."""

import base64
import hmac
import re
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import FileResponse, HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vocoderlib.outputs.legacy import adopt_report
from vocoderlib.reports.page import content_policy
from vocoderlib.reports.samples import samples_page
from vocoderlib.tasks.links import hosted_folders
from vocoderlib.workdir import Workdir

_PREFIX = "/reports/"
_SAMPLE = re.compile(r"(reference|epoch_\d+)/[^/]+/[^/]+\.(wav|png)")


def _headers(media: str = "data:") -> dict[str, str]:
    """The policy is ours and not the file's, since a script in a page here could read Prefect's password."""
    return {
        "Content-Security-Policy": content_policy(media),
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",
    }


def _workdir(request: Request) -> Workdir:
    name = request.path_params["folder"]
    workdir = Workdir((hosted_folders() / name).resolve())
    if not (re.fullmatch(r"[0-9a-f]{16}", name) and workdir.is_ours()):
        raise HTTPException(404, "Nothing has run in this work folder yet.")
    return workdir


def _own_file(path: Path) -> Path:
    """Neither a link nor `..` may lead elsewhere."""
    if not path.is_file() or path.resolve() != path:
        raise HTTPException(404)
    return path


def _report(request: Request) -> Response:
    path = _own_file(_workdir(request).report)
    if adopt_report(str(path)) is None:
        raise HTTPException(404)
    return HTMLResponse(path.read_bytes(), headers=_headers())  # whole, as the run may replace it at any moment


def _samples(request: Request) -> Response:
    page = samples_page(_workdir(request), request.query_params.get("epoch"))
    return HTMLResponse(page, headers=_headers("'self'"))


def _sample(request: Request) -> Response:
    name = request.path_params["name"]
    if not _SAMPLE.fullmatch(name):
        raise HTTPException(404)
    return FileResponse(_own_file(_workdir(request).samples / name), headers=_headers("'self'"))


class WithReports:
    """Prefect's app, and the reports beside it.

    Prefect's UI sends the password with each of its own requests, and a link cannot. So those requests earn a cookie,
    which opens the reports and nothing else. Without it, the browser asks for the password.
    """

    def __init__(self, prefect: ASGIApp, password: str, port: int) -> None:
        self._prefect = prefect
        self._authorization = b"Basic " + base64.b64encode(password.encode())
        self._cookie = f"vocoderlib-reports-{port}"  # cookies know no ports
        self._token = hmac.new(password.encode(), b"reports", "sha256").hexdigest()
        routes = {"report.html": _report, "samples/": _samples, "samples/{name:path}": _sample}
        self._reports = Starlette(routes=[Route(f"{_PREFIX}{{folder}}/{path}", page) for path, page in routes.items()])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._prefect(scope, receive, send)
        connection = HTTPConnection(scope)
        has_password = hmac.compare_digest(connection.headers.get("Authorization", "").encode(), self._authorization)
        if not scope["path"].startswith(_PREFIX):
            return await self._prefect(scope, receive, self._giving_cookie(send) if has_password else send)
        if has_password or hmac.compare_digest(connection.cookies.get(self._cookie, "").encode(), self._token.encode()):
            return await self._reports(scope, receive, send)
        refusal = PlainTextResponse(
            "Sign in to Prefect's UI first. Or give its password here: the user's name is the part before the colon.",
            401,
            {"WWW-Authenticate": 'Basic realm="vocoderlib"'},
        )
        return await refusal(scope, receive, send)

    def _giving_cookie(self, send: Send) -> Send:
        cookie = f"{self._cookie}={self._token}; Path={_PREFIX}; HttpOnly; SameSite=Strict"

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"set-cookie", cookie.encode())]
            await send(message)

        return sending
