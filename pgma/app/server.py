"""Putting the app together, and serving it to this machine alone."""

import mimetypes
import os
import secrets
import signal
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import Response
from fastapi.staticfiles import StaticFiles

from pgma.app.guard import Guard
from pgma.app.routes import json_response, routes
from pgma.errors import PgmaError
from pgma.labelling.session import Session

HOST = "127.0.0.1"
_PORTS = range(7860, 7960)


def listen(port: int | None) -> socket.socket:
    """A socket on this port, or on the first free one."""
    for each in _PORTS if port is None else [port]:
        with suppress(OSError):
            return socket.create_server((HOST, each))
    raise PgmaError(f"Port {port or _PORTS[0]} is in use or reserved: choose another with --port.")


def folder_token(folder: Path) -> str:
    """A secret that outlasts the server, so that an open page carries on after a restart."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "token"
    with suppress(OSError):
        # A copy of the folder may have let others read it.
        private = os.name == "nt" or not path.stat().st_mode & 0o077
        if private and (token := path.read_bytes()).isalnum() and len(token) == 32:
            return token.decode()
    path.unlink(missing_ok=True)
    path.touch(0o600)
    path.write_text(fresh := secrets.token_hex(16))
    return fresh


def build_app(session: Session, token: str, scratch: Path) -> Guard:
    """Everything is under /TOKEN/. Files on their way in or out are kept in `scratch`."""
    app = FastAPI(openapi_url=None)

    @app.exception_handler(PgmaError)
    @app.exception_handler(OSError)
    def refuse(_: Request, error: Exception) -> Response:
        return json_response({"error": str(error)}, 400)

    # Windows may list scripts as plain text, which a browser does not run.
    mimetypes.add_type("text/javascript", ".js")
    app.include_router(routes(session, scratch), prefix=f"/{token}/api")
    app.mount(f"/{token}", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return Guard(app, token, open_door=not session.photos.given)


def serve(
    session: Session, listener: socket.socket, browse: bool, say: Callable[[str], None]
) -> None:
    """Until interrupted."""
    token = folder_token(session.records.folder)
    address = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
    say(f"Open {address}\nYour work is kept in {session.records.out}. Ctrl+C stops the app.")
    if browse:
        # A browser that runs in the terminal would hold the server up.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="pgma-") as scratch:
        app = build_app(session, token, Path(scratch))
        config = uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=5)
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
        if session.worker.jobs:
            say("Finishing the output folder. Ctrl+C again leaves that to the next run.")
        session.close()
