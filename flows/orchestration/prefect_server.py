"""The Prefect API that a flow reports to: the user's, or one on loopback for this run alone."""

import logging
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ...data_manifests import InputError
from ...pipeline.running.subprocesses import spawn

START_SECONDS = 180


@dataclass(frozen=True)
class Api:
    url: str
    has_ui: bool
    """Whether the server outlives the run, and so has a UI that shows progress."""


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
        api = Api(f"http://127.0.0.1:{listener.getsockname()[1]}/api", has_ui=home is not None)
        env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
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

        import httpx
        from prefect import settings
        from prefect.events.worker import EventsWorker

        updates: dict[Any, Any] = {settings.PREFECT_API_URL: api.url}
        if _own.get():
            updates |= {settings.PREFECT_API_KEY: "", settings.PREFECT_API_AUTH_STRING: ""}
        if not api.has_ui:
            updates[settings.PREFECT_LOGGING_TO_API_ENABLED] = False
        stack.enter_context(settings.temporary_settings(updates))
        try:
            httpx.get(f"{api.url}/health", timeout=START_SECONDS if _own.get() else 10)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise InputError(
                f"No Prefect server answers at {api.url} ({error}). Start it, or unset "
                "PREFECT_API_URL to run without one."
            ) from error
        if not api.has_ui:
            stack.enter_context(quiet("prefect"))
        # In a thread, because beside a running event loop, as in a notebook, it would not wait.
        drain = threading.Thread(target=EventsWorker.drain_all, kwargs={"timeout": 5})
        stack.callback(drain.join)
        stack.callback(drain.start)
        yield api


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
