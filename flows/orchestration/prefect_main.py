"""The process of emofeat's Prefect server. Arguments: a listening socket, and its folder."""

import os
import select
import socket
import sys
import time

from ...data_manifests.subprocesses import end_with_parent

LINGER_SECONDS = 3


def _linger() -> None:
    """Give the server time to store the last events. A command that joins meanwhile keeps it."""
    time.sleep(LINGER_SECONDS)
    while not select.select([0], [], [], 0)[0]:
        os.read(0, 1)
        time.sleep(LINGER_SECONDS)
    os.close(0)  # from here on, the next command starts a new server


def main(descriptor: str, home: str) -> None:
    end_with_parent(_linger)
    listener = socket.socket(fileno=int(descriptor))
    os.environ.update(
        PREFECT_HOME=home,  # which holds the database
        PREFECT_SERVER_UI_API_URL="/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=f"{home}/ui",
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        # The default lets any web page that the user opens drive this server.
        PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS=f"http://127.0.0.1:{listener.getsockname()[1]}",
    )
    os.chdir(home)  # away from any `.env` or `prefect.toml` of the user's
    import uvicorn
    from prefect.server.api.server import create_app

    uvicorn.Server(uvicorn.Config(create_app(), log_level="warning")).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
