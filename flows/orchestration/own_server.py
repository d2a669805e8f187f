"""emofeat's own Prefect server, which keeps its history and is shared by a user's commands.

The server's standard input is a named pipe in its folder. Every process that uses the server holds
that pipe open, so the server ends after the last of them, whichever one started it.
"""

import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path

import platformdirs
from filelock import FileLock

from ...data_manifests import InputError
from ...data_manifests.subprocesses import spawn

PORT = 4200
_held_pipes: dict[Path, int] = {}


def server_folder() -> Path:
    default = platformdirs.user_state_path("emofeat") / "server"
    return Path(os.environ.get("EMOFEAT_SERVER_DIR") or default).absolute()


def join_or_start(home: Path, port: int | None) -> str:
    """Keep the server running until this process ends, and return its address."""
    home.mkdir(parents=True, exist_ok=True)
    home.chmod(0o700)
    with FileLock(home / "lock"):
        with suppress(FileExistsError):
            os.mkfifo(home / "pipe", 0o600)
        try:
            pipe = os.open(home / "pipe", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:  # nothing reads from the pipe, so no server is running
            pipe = _start(home, port)
        if home in _held_pipes:
            os.close(_held_pipes[home])
        _held_pipes[home] = pipe
        return (home / "address").read_text()


def _listen(port: int | None) -> socket.socket:
    """With no port given, use Prefect's usual one if it is free, and any other if it is not."""
    try:
        return socket.create_server(("127.0.0.1", PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _listen(0)
        raise InputError(f"Port {port} is not free ({error}). Give another --port.") from error


def _start(home: Path, port: int | None) -> int:
    """Start the server without waiting for it. Returns the end of its pipe to hold open."""
    (credential := home / "credential").touch(0o600)
    if not credential.read_text().strip():
        credential.write_text(f"emofeat:{secrets.token_urlsafe(24)}")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    env["PREFECT_SERVER_API_AUTH_STRING"] = credential.read_text().strip()
    # The socket listens from now on, so requests wait until the server takes it over.
    with (
        _listen(port) as listener,
        (home / "server.log").open("w") as log,
        os.fdopen(os.open(home / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader,
    ):
        writer, number = os.open(home / "pipe", os.O_WRONLY), listener.fileno()
        os.set_blocking(reader.fileno(), True)
        (home / "address").write_text(f"http://127.0.0.1:{listener.getsockname()[1]}")
        streams = {"stdin": reader, "stdout": log, "stderr": log, "pass_fds": [number]}
        spawn(f"{__package__}.prefect_main", str(number), str(home), env=env, **streams)
    return writer
