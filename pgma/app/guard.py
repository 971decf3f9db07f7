"""Keeping other sites' pages, and other accounts on this machine, out of the app."""

import re
import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

# Any port, since a tunnel may change it. Another name here is a site that has rebound its address.
_THIS_MACHINE = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Passes on only what the app's own page asks for, under /TOKEN/.

    With `open_door`, the bare address leads there.
    """

    def __init__(self, app: ASGIApp, token: str, open_door: bool) -> None:
        self.app, self.token, self.open_door = app, token, open_door

    def _answer(self, scope: Scope) -> Response | None:
        """None for a request that may go on."""
        headers = Headers(scope=scope)
        if not _THIS_MACHINE.fullmatch(host := headers.get("host", "")):
            return PlainTextResponse("pgma answers only at 127.0.0.1 and localhost.", 403)
        follows_link = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
        own_origin = headers.get("origin") in (None, f"http://{host}")
        if not (own_origin and (own_site or follows_link)):
            return PlainTextResponse("pgma answers only its own page.", 403)
        given = scope["path"].removeprefix("/").partition("/")[0]
        if secrets.compare_digest(given.encode(), self.token.encode()):
            return None
        if self.open_door and scope["path"] == "/":
            return RedirectResponse(f"/{self.token}/")
        return PlainTextResponse("Open the whole address that `pgma app` printed.", 403)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers.setdefault("Cache-Control", "no-store")
            await send(message)

        answer = self._answer(scope) if scope["type"] == "http" else None
        await (answer or self.app)(scope, receive, send_with_headers)
