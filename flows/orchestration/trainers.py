"""Training several runs at once, each in a process with a GPU or a share of the cores."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from ...models.fitting import cores
from ...models.training import Experiment, ExperimentSettings
from ...pipeline.running.devices import gpus
from ...pipeline.running.limits import usable_memory
from ...reports.runs import run_page

RUN_BYTES = 3 << 30


def _train(store: str | Path, settings: ExperimentSettings, out: Path, device: str) -> None:
    run_page(Experiment(store, **settings).run(out, device))


def _end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Process:
    """One that crashes costs one run."""

    def __init__(self, device: str, threads: int) -> None:
        self.device, self.threads = device, threads
        self.executor = self._start()

    def _start(self) -> Any:
        from joblib.externals.loky import ProcessPoolExecutor

        env = {"OMP_NUM_THREADS": str(self.threads)}
        return ProcessPoolExecutor(1, initializer=_end_with, initargs=(os.getpid(),), env=env)

    def train(self, *arguments: Any) -> None:
        try:
            self.executor.submit(_train, *arguments, self.device).result()
        except BrokenExecutor:
            self.executor = self._start()
            raise


@contextmanager
def training_at_once(
    runs: Mapping[Path, ExperimentSettings], store: str | Path, device: str
) -> Iterator[dict[Path, Callable[[], None]]]:
    """For each run's folder, a function that returns once it is trained, or raises its error."""
    devices = gpus(device) or ["cpu"] * max(1, min(cores(), usable_memory() // RUN_BYTES))
    if len(devices := devices[: len(runs)]) == 1:
        yield {out: partial(_train, store, plan, out, devices[0]) for out, plan in runs.items()}
        return
    processes = [_Process(name, max(1, cores() // len(devices))) for name in devices]
    free: SimpleQueue[_Process] = SimpleQueue()
    for process in processes:
        free.put(process)

    def train(out: Path) -> None:
        process = free.get()
        try:
            process.train(store, runs[out], out)
        finally:
            free.put(process)

    with ThreadPoolExecutor(len(processes)) as threads:
        try:
            yield {out: threads.submit(train, out).result for out in runs}
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for process in processes:
                process.executor.shutdown(kill_workers=True)
