"""The Prefect API that a flow reports to: the user's, or one on loopback for this run alone."""

import logging
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...data_manifests import InputError
from ...data_manifests.subprocesses import spawn

START_SECONDS = 180
SERVER_BYTES = 20 << 20


class PrefectLostError(InputError):
    """Prefect failed. The work that it was to record may be sound."""


@dataclass(frozen=True)
class Api:
    url: str
    has_ui: bool
    """Whether the server outlives the run, and so has a UI that shows progress."""
    credential: str | None = field(default=None, repr=False)
    """Of a server that emofeat started, as `user:password`."""


_own: ContextVar[Api | None] = ContextVar("api", default=None)


def users_url() -> str | None:
    """`PREFECT_API_URL`, or the server of the flow that called us.

    A saved Prefect profile is not enough: it may name a hosted server, and clips' names would go
    there without anybody having asked for it.
    """
    if "prefect" in sys.modules and _own.get() is None:
        from prefect.context import FlowRunContext

        if context := FlowRunContext.get():
            return str(context.client.api_url).rstrip("/")
    return os.environ.get("PREFECT_API_URL", "").rstrip("/") or None


def credential_path(home: str | Path) -> Path:
    return Path(home, "credential")


def _credential(home: str | None) -> str:
    """A server that keeps its history keeps its credential too, where only this user can read."""
    fresh = f"emofeat:{secrets.token_urlsafe(24)}"
    if home is None:
        return fresh
    Path(home).mkdir(parents=True, exist_ok=True)
    Path(home).chmod(0o700)
    (path := credential_path(home)).touch(0o600)
    if not path.read_text().strip():
        path.write_text(fresh)
    return path.read_text().strip()


@contextmanager
def starting_server(port: int = 0, home: str | None = None) -> Iterator[Api]:
    """Start a server in the background if one is needed, without importing Prefect.

    With a `home` folder it is a full server, which keeps its history there.
    """
    if api := _own.get():
        yield api
        return
    if url := users_url():
        yield Api(url, has_ui=True)
        return
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}.") from error
    # The socket listens from now on, so requests simply wait until the server takes it over.
    with listener:
        url, credential = f"http://127.0.0.1:{listener.getsockname()[1]}/api", _credential(home)
        api = Api(url, home is not None, credential)
        env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        env["PREFECT_SERVER_API_AUTH_STRING"] = credential
        arguments = (str(listener.fileno()), *([home] if home else []))
        how: dict[str, Any] = {
            "env": env,
            "pass_fds": [listener.fileno()],
            "stdout": subprocess.DEVNULL,
        }
        process = spawn(f"{__package__}.prefect_main", *arguments, **how)
    token = _own.set(api)
    with process:  # closes its standard input, which ends it
        try:
            yield api
        finally:
            _own.reset(token)


@contextmanager
def prefect_api(port: int = 0, home: str | None = None) -> Iterator[Api]:
    """Point Prefect at a running API server for the duration of this context."""
    with ExitStack() as stack:
        api = stack.enter_context(starting_server(port, home))
        if "127.0.0.1" not in (
            direct := os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        ):
            os.environ["no_proxy"] = f"{direct},127.0.0.1".lstrip(",")

        from prefect import settings
        from prefect.events.worker import EventsWorker

        updates: dict[Any, Any] = {settings.PREFECT_API_URL: api.url}
        if api.credential:
            updates |= {
                settings.PREFECT_API_KEY: "",
                settings.PREFECT_API_AUTH_STRING: api.credential,
            }
        if not api.has_ui:
            updates[settings.PREFECT_LOGGING_TO_API_ENABLED] = False
        # By default Prefect would spend minutes on each request to a server that has gone.
        patience: dict[Any, Any] = {
            settings.PREFECT_CLIENT_MAX_RETRIES: 2 if api.has_ui else 1,
            settings.PREFECT_API_REQUEST_TIMEOUT: 15,
        }
        stack.enter_context(settings.temporary_settings(updates, set_defaults=patience))
        if cause := why_unusable(START_SECONDS if api.credential else 10):
            if api.credential:
                raise PrefectLostError(_why_stopped())
            raise InputError(
                f"The Prefect server at {api.url} {cause}. Mend that, or unset PREFECT_API_URL to "
                "run without it."
            )
        if not api.has_ui:
            stack.enter_context(quiet("prefect"))
        # In a thread, because beside a running event loop, as in a notebook, it would not wait.
        drain = threading.Thread(target=EventsWorker.drain_all, kwargs={"timeout": 5})
        stack.callback(drain.join)
        stack.callback(drain.start)
        with _explaining(api):
            yield api


def why_unusable(seconds: float) -> str | None:
    """Asks the API of Prefect's current settings, with their credential and certificates."""
    import httpx
    from prefect import get_client, settings

    try:
        with (
            settings.temporary_settings({settings.PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client({"timeout": seconds}, sync_client=True) as client,
        ):
            client.hello()  # unlike its health, this needs the credential
    except httpx.HTTPStatusError as error:
        if (code := error.response.status_code) in (401, 403):
            return (
                f"refuses the credential ({code}): see PREFECT_API_AUTH_STRING or PREFECT_API_KEY"
            )
        return f"answers with error {code}"
    except Exception as error:  # its client raises httpx's, ssl's and its own
        return f"does not answer ({error})"
    return None


def _why_stopped() -> str:
    folder = tempfile.gettempdir()
    if shutil.disk_usage(folder).free < SERVER_BYTES:
        return f"emofeat's own Prefect server has no room in {folder}. Free some, or set TMPDIR."
    return "emofeat's own Prefect server has stopped."


@contextmanager
def _explaining(api: Api) -> Iterator[None]:
    """If an error comes from a server that has gone, say that instead."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if not (cause := why_unusable(5)):
            raise
        lost = _why_stopped() if api.credential else f"The Prefect server at {api.url} {cause}."
        raise PrefectLostError(lost) from error


@contextmanager
def quiet(package: str) -> Iterator[None]:
    """Silence a package's logs, which would only repeat the run's report."""
    names = [name for name in logging.root.manager.loggerDict if name.split(".")[0] == package]
    levels = {name: logging.getLogger(name).level for name in names}
    for name in names:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
