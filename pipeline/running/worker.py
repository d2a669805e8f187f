"""A worker process: it holds the models, and runs each task that its parent sends."""

import logging
import math
import os
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from ...data_manifests import InputError
from ...data_manifests.subprocesses import end_with_parent


def serve(channel: Connection, idle_seconds: float) -> None:
    while channel.poll(None if idle_seconds == math.inf else idle_seconds):
        try:
            task, runtime = channel.recv()
            channel.send(task(runtime, channel.send))
        except EOFError:
            return
        except InputError as error:
            channel.send(InputError(str(error)))
        except OSError as error:
            channel.send(OSError(error.errno, error.strerror or str(error)))
        except Exception as error:
            traceback.print_exc()
            channel.send(InputError(f"A worker could not do its work: {error!r}"))


if __name__ == "__main__":
    end_with_parent()
    logging.basicConfig(format=os.environ.get("EMOFEAT_LOG_FORMAT", "%(message)s"))
    with suppress(ConnectionError):
        serve(Connection(int(sys.argv[1])), float(sys.argv[2]))
