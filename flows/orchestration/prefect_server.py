"""The Prefect server that a flow reports to: the user's, or else emofeat's own."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...data_manifests import InputError
from .own_server import join_or_start, server_folder

START_SECONDS = 180
log = logging.getLogger("emofeat")


class PrefectLostError(InputError):
    """Prefect failed. The work that it was to record may still succeed."""


@dataclass(frozen=True)
class Server:
    api: str
    ui: str
    credential_file: str | None
    """The file with the line to type at the login, if the server is emofeat's own."""


def users_url() -> str | None:
    """Return the address of the calling flow's server, or else `PREFECT_API_URL`.

    A saved Prefect profile is not enough: it may name a hosted server, and clips' names would go
    there without anybody having asked for it.
    """
    if "prefect" in sys.modules:
        from prefect.context import FlowRunContext

        if context := FlowRunContext.get():
            return str(context.client.api_url).rstrip("/")
    return os.environ.get("PREFECT_API_URL", "").rstrip("/") or None


@contextmanager
def prefect_server(port: int | None = None) -> Iterator[Server]:
    """Point Prefect at a running server for the duration of this context."""
    if url := users_url():
        server = Server(url, url.removesuffix("/api"), None)
    else:
        address = join_or_start(home := server_folder(), port)
        server = Server(f"{address}/api", address, str(home / "credential"))
    if "127.0.0.1" not in (direct := os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")):
        os.environ["no_proxy"] = f"{direct},127.0.0.1".lstrip(",")

    from prefect import settings
    from prefect.events.worker import EventsWorker

    updates: dict[Any, Any] = {settings.PREFECT_API_URL: server.api}
    if file := server.credential_file:
        updates[settings.PREFECT_API_KEY] = ""
        updates[settings.PREFECT_API_AUTH_STRING] = Path(file).read_text().strip()
    # By default Prefect would spend minutes on each request to a server that has gone.
    limits: dict[Any, Any] = {
        settings.PREFECT_CLIENT_MAX_RETRIES: 1 if file else 2,
        settings.PREFECT_API_REQUEST_TIMEOUT: 15,
    }
    with settings.temporary_settings(updates, set_defaults=limits):
        if cause := why_unusable(START_SECONDS if file else 10):
            if file:
                raise PrefectLostError(_explained(server, cause))
            advice = "Mend that, or unset PREFECT_API_URL to run without it."
            raise InputError(f"{_explained(server, cause)} {advice}")
        try:
            yield server
        except Exception as error:
            if isinstance(error, InputError) or not (cause := why_unusable(5)):
                raise
            raise PrefectLostError(_explained(server, cause)) from error
        finally:
            # Send the last events now, or Prefect would wait a minute at exit for a lost server.
            # In a thread, because beside a running event loop, as in a notebook, it would not wait.
            drain = threading.Thread(target=EventsWorker.drain_all, kwargs={"timeout": 5})
            drain.start()
            drain.join()


@contextmanager
def recording() -> Iterator[None]:
    """`prefect_server` for a single run. On emofeat's own server, say where to see the run."""
    names = () if users_url() else ("prefect", "EventsWorker")
    with quiet(*names), prefect_server() as server:
        if file := server.credential_file:
            log.warning(
                f"Prefect's UI: {server.ui} (log in with the line in {file}). After this command "
                "has ended, `emofeat ui` opens it again."
            )
        yield


def _explained(server: Server, cause: str) -> str:
    where = f" Its log is {server_folder() / 'server.log'}." if server.credential_file else ""
    return f"The Prefect server at {server.api} {cause}.{where}"


def why_unusable(seconds: float) -> str | None:
    """Call the API that Prefect's current settings name. Returns the cause if that fails."""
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
        # A hosted server may have no such route, and is reachable all the same.
        return None if code == 404 else f"answers with error {code}"
    except Exception as error:  # its client raises httpx's, ssl's and its own
        return f"does not answer ({error})"
    return None


@contextmanager
def quiet(*packages: str) -> Iterator[None]:
    """Silence these packages' logs, which would only repeat the run's report."""
    known = [name for name in logging.root.manager.loggerDict if name.split(".")[0] in packages]
    with ExitStack() as restore:
        for logger in map(logging.getLogger, {*packages, *known}):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
