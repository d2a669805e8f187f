"""Running the installed command, and watching the processes that it starts."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.recordings import voice, write

BIN = Path(sys.executable).parent


def emofeat(*arguments, code=0):
    done = subprocess.run(
        [BIN / "emofeat", *map(str, arguments), "--json"], capture_output=True, text=True
    )
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def sounds(folder, count, seconds=0.3, first=0):
    folder.mkdir(exist_ok=True)
    for n in range(first, first + count):
        write(folder / f"s{n}.wav", sound=voice(seconds, 100 + n))
    return folder


def until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return found


def family(process):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).children(recursive=True)
    return []


def workers(process):
    found = []
    for child in family(process):
        with suppress(psutil.Error):
            found += [child] if "emofeat.pipeline.running.worker" in child.cmdline() else []
    return found


def listening(process):
    """The addresses on which a command and its children take connections."""
    found = set()
    for member in (psutil.Process(process.pid), *family(process)):
        with suppress(psutil.Error):
            sockets = member.net_connections("inet")
            found |= {f"{s.laddr.ip}:{s.laddr.port}" for s in sockets if s.status == "LISTEN"}
    return sorted(found)


def gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return not any(map(alive, processes))


@contextmanager
def started(program, *arguments, **how):
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([BIN / program, *map(str, arguments)], text=True, **how) as process:
        try:
            yield process
        finally:
            for member in (*family(process), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
