"""A Prefect server on a socket that its parent opened. Arguments: the socket, and a home folder."""

import asyncio
import gc
import os
import shutil
import socket
import sqlite3
import sys
import tempfile
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path

from ...data_manifests import atomic_write
from ...data_manifests.subprocesses import end_with_parent
from ...pipeline import cache_folder


def main(descriptor: str, kept: str | None = None) -> None:
    home = Path(kept or tempfile.mkdtemp(prefix="emofeat-prefect-"))

    def tidy() -> None:
        os.close(2)  # a server that is still starting would complain of its vanished home
        if not kept:
            shutil.rmtree(home, ignore_errors=True)

    end_with_parent(tidy)
    listener = socket.socket(fileno=int(descriptor))
    home.mkdir(parents=True, exist_ok=True)
    # Building the database takes longer than all the rest, so an empty one is kept to copy.
    blank = cache_folder() / f"prefect-{metadata.version('prefect')}.db"
    database = home / "prefect.db"
    if not kept and blank.exists():
        shutil.copy(blank, database)
    os.environ.update(
        PREFECT_HOME=str(home),
        PREFECT_PROFILES_PATH=str(home / "profiles.toml"),
        PREFECT_SERVER_DATABASE_CONNECTION_URL=f"sqlite+aiosqlite:///{database}",
        PREFECT_SERVER_DATABASE_MIGRATE_ON_START=str(bool(kept)),
        PREFECT_SERVER_REGISTER_BLOCKS_ON_START=str(bool(kept)),
        PREFECT_SERVER_UI_ENABLED=str(bool(kept)),
        PREFECT_SERVER_UI_API_URL="/api",
        PREFECT_SERVER_UI_STATIC_DIRECTORY=str(home / "ui"),
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        # The default lets any web page that the user opens drive this server.
        PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS=f"http://127.0.0.1:{listener.getsockname()[1]}",
        PREFECT_LOGGING_LEVEL="ERROR",
        PREFECT_SERVER_LOGGING_LEVEL="ERROR" if kept else "CRITICAL",
    )
    os.chdir(home)  # away from any `.env` or `prefect.toml` of the user's
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app

    if not kept and not database.exists():
        from prefect.server.database import provide_database_interface

        asyncio.run(provide_database_interface().create_db())
        with (
            suppress(OSError),
            atomic_write(blank) as copy,
            closing(sqlite3.connect(database)) as made,
            closing(sqlite3.connect(copy)) as saved,
        ):
            made.backup(saved)
    app = create_app(ephemeral=not kept, webserver_only=not kept, final=True)
    gc.freeze()
    gc.enable()
    # With no lifespan there are no background services, which only a UI would need.
    config = uvicorn.Config(app, log_level="critical", lifespan="on" if kept else "off")
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # such as a full disk. The parent explains it
        print(
            f"Prefect's server could not start: {str(error).partition(chr(10))[0]}", file=sys.stderr
        )
        os._exit(1)
