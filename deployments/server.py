"""A Prefect server on loopback, behind a password, that ends when its parent does.

Prefect's own launcher leaves its temporary server behind after a kill, and starts it only once the client has been
imported. This one starts both at once.
"""

import os
import secrets
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import Any

from vocoderlib.errors import VocoderError
from vocoderlib.utils.processes import end_child, start_child, when_parent_dies
from vocoderlib.utils.telemetry import turn_telemetry_off

_START_SECONDS = 180
_FLUSH_SECONDS = 15


@dataclass(frozen=True)
class OwnServer:
    address: str
    auth: str


@contextmanager
def prefect_server(port: int = 0, temporary: bool = True) -> Iterator[OwnServer | None]:
    """Make Prefect's clients use the configured server or, where there is none, one started here."""
    turn_telemetry_off()
    with nullcontext() if os.environ.get("PREFECT_API_URL") else _own_server(port, temporary) as server:
        try:
            yield server
        finally:
            _flush()


@contextmanager
def _own_server(port: int, temporary: bool) -> Iterator[OwnServer | None]:
    """None if Prefect's settings turn out to name another."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise VocoderError(
            f"Port {port}: {error.strerror}. Choose another, or set PREFECT_API_URL to the server there."
        ) from None
    port = listener.getsockname()[1]
    server = OwnServer(
        f"http://127.0.0.1:{port}",
        os.environ.get("PREFECT_SERVER_API_AUTH_STRING") or f"admin:{secrets.token_urlsafe(16)}",
    )
    settings = {
        "PREFECT_SERVER_API_AUTH_STRING": server.auth,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": server.address,
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_ENABLED": str(not temporary),
    } | ({"PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"} if temporary else {})
    with tempfile.TemporaryFile() as output:
        with listener:
            handle = listener.fileno()
            child = start_child(
                __name__,
                handle,
                int(temporary),
                pass_fds=[handle],
                env=os.environ | settings,
                stdout=output,
                stderr=output,
            )
        try:
            from prefect.settings import (
                PREFECT_API_AUTH_STRING,
                PREFECT_API_URL,
                get_current_settings,
                temporary_settings,
            )

            import vocoderlib.flows  # noqa: F401  (while the server starts)

            if get_current_settings().api.url:  # from a profile or a prefect.toml
                end_child(child)
                yield None
                return
            if not _answers(port):
                output.seek(0)
                said = output.read().decode(errors="replace").strip().splitlines()[-3:]
                raise VocoderError(
                    f"Prefect's server did not start: {' '.join(said)} Check PREFECT_HOME, or set PREFECT_API_URL."
                )
            with temporary_settings({PREFECT_API_URL: f"{server.address}/api", PREFECT_API_AUTH_STRING: server.auth}):
                yield server
        finally:
            end_child(child)


def _answers(port: int) -> bool:
    """The socket is listening already, so the request waits for the server, and fails if that dies."""
    connection = HTTPConnection("127.0.0.1", port, timeout=_START_SECONDS)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def _flush() -> None:
    """Send what the client still holds, while there is a server to take it. The command skips `atexit`."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (APILogWorker, EventsWorker):
        worker.drain_all(timeout=_FLUSH_SECONDS)


def _serve(handle: int, temporary: bool) -> None:
    import gc

    when_parent_dies(lambda: os._exit(0))
    gc.disable()  # a third of the start-up would go on collecting nothing
    import asyncio

    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    listener = socket.socket(fileno=handle)
    app: Any = create_app(ephemeral=temporary)
    if not temporary:
        from vocoderlib.deployments.hosting import WithReports

        app = WithReports(app, os.environ["PREFECT_SERVER_API_AUTH_STRING"], listener.getsockname()[1])
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="on"))

    async def run() -> None:
        (home := get_current_settings().home).mkdir(parents=True, exist_ok=True)
        with FileLock(home / "vocoderlib-start.lock"):  # two servers must not create the database at once
            serving = asyncio.create_task(server.serve([listener]))
            while not (server.started or serving.done()):
                await asyncio.sleep(0.02)
        gc.freeze()
        gc.enable()
        await serving

    asyncio.run(run())


if __name__ == "__main__":
    _serve(int(sys.argv[1]), bool(int(sys.argv[2])))
