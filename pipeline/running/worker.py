"""A worker process: it holds the models, and runs each unit that its parent sends."""

import logging
import math
import os
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from ...data_manifests import InputError
from .subprocesses import end_with_parent
from .units import run_unit


def serve(channel: Connection, idle_seconds: float) -> None:
    while channel.poll(None if idle_seconds == math.inf else idle_seconds):
        try:
            unit, runtime = channel.recv()
            channel.send(run_unit(unit, runtime, channel.send))
        except EOFError:
            return
        except InputError as error:
            channel.send(InputError(str(error)))
        except OSError as error:
            channel.send(OSError(error.errno, error.strerror or str(error)))
        except Exception as error:
            traceback.print_exc()
            channel.send(InputError(f"A worker could not run its features: {error!r}"))


if __name__ == "__main__":
    end_with_parent()
    logging.basicConfig(format=os.environ.get("EMOFEAT_LOG_FORMAT", "%(message)s"))
    with suppress(ConnectionError):
        serve(Connection(int(sys.argv[1])), float(sys.argv[2]))
