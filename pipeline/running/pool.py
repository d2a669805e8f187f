"""Worker processes, and what is done when a clip crashes or hangs one."""

import errno
import logging
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from multiprocessing import Pipe
from typing import Any

import cloudpickle

from ...data_manifests import InputError, counted
from ...data_manifests.subprocesses import spawn
from ..graph.specs import Runtime
from ..store.folder import writing
from .gpu_processes import GpuProcesses
from .planner import Unit
from .units import UnitReport, run_unit

IDLE_SECONDS = 60  # after this a worker exits, because on a cluster its run may have been killed
RETRY_SECONDS = (0.2, 2.0)
LASTING_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
# glibc would otherwise hand each frame's memory back, and fault it in again for the next.
REUSE_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
log = logging.getLogger("emofeat")

type Task[Result] = Callable[[Runtime, Callable[[int], None]], Result]
"""Runs in a worker. Its second argument reports the index of the clip that it has reached."""


def stall_seconds() -> float:
    """How long a worker may make no progress before its clip is given up."""
    return float(os.environ.get("EMOFEAT_STALL_SECONDS", 600))


class WorkerLostError(Exception):
    def __init__(self, cause: str, index: int | None) -> None:
        super().__init__(cause)
        self.index = index


class _Worker:
    def __init__(self, runtime: Runtime, idle_seconds: float, threads: int) -> None:
        self.runtime, self.idle_seconds = runtime, idle_seconds
        self.limits = dict.fromkeys(THREAD_LIMITS, str(threads))
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if self.process is None or self.process.poll() is not None:
            self.close()
            self.channel, theirs = Pipe()
            with theirs:
                env, number = {**os.environ, **self.limits, **REUSE_MEMORY}, theirs.fileno()
                # What libraries print goes to standard error, and never into a command's JSON.
                how = {"env": env, "stdout": 2, "pass_fds": [number]}
                arguments = str(number), str(self.idle_seconds)
                self.process = spawn(f"{__package__}.worker", *arguments, **how)

    def run(self, task: Task[Any], at: Callable[[int], None]) -> Any:
        assert self.process is not None
        index = None
        try:
            self.channel.send_bytes(cloudpickle.dumps((task, self.runtime)))
            # Loading is not timed: the first export of a large network takes minutes.
            while self.channel.poll(None if index is None else stall_seconds()):
                if not isinstance(message := self.channel.recv(), int):
                    break
                at(index := message)
            else:
                self.stop()
                raise WorkerLostError(f"it hung its worker for {stall_seconds():g} s", index)
        except EOFError, OSError:
            self.stop()
            code = self.process.returncode
            how = f"signal {-code}" if code < 0 else f"exit code {code}"
            raise WorkerLostError(f"it crashed its worker ({how})", index) from None
        if isinstance(message, Exception):
            raise message
        return message

    def stop(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def close(self) -> None:
        if self.process is not None:
            with self.process, self.channel:
                self.stop()


class Pool:
    """One process for each runtime, each driven by its own thread. Any thread may submit work.

    Extraction workers share one process for each GPU, and their libraries use one thread. With
    `for_training`, each worker opens its GPU itself, and its libraries use its runtime's threads.
    """

    def __init__(
        self,
        runtimes: Sequence[Runtime],
        idle_seconds: float = IDLE_SECONDS,
        for_training: bool = False,
    ) -> None:
        self.gpus = GpuProcesses([] if for_training else runtimes)
        self.workers = [
            _Worker(runtime, idle_seconds, runtime.threads if for_training else 1)
            for runtime in (runtimes if for_training else self.gpus.runtimes)
        ]
        self.unclaimed, self.this_thread = iter(self.workers), threading.local()
        self.threads = ThreadPoolExecutor(len(runtimes), "emofeat-unit", self._claim_worker)
        self.networks_moved = threading.Event()
        self.started: dict[int, Future[UnitReport]] = {}
        self.progress: Callable[[int, int], None] = lambda number, clips: None
        """Called with a unit's number and how many of its clips are done."""
        self.closed = False
        self.lock = threading.Lock()

    def submit(self, number: int, unit: Unit) -> Future[UnitReport]:
        """Start a unit, or return its future if it has already started."""
        with self.lock:
            if number not in self.started:
                self.started[number] = self._queue(number, unit)
            return self.started[number]

    def run(self, units: Iterable[Unit]) -> UnitReport:
        """Compute these units without recording them as started, so that the pool can be reused."""
        return summed([self._queue(number, unit) for number, unit in enumerate(units)])

    def call[Result](self, task: Task[Result]) -> Future[Result]:
        """Run a task once. If its worker crashes, the future raises `WorkerLostError`."""
        return self.threads.submit(lambda: self._own_worker().run(task, lambda index: None))

    def _claim_worker(self) -> None:
        """Give a new thread its worker, before the thread takes any task.

        Some workers fit in memory only once the others' networks have moved to a GPU.
        """
        self.this_thread.worker = worker = next(self.unclaimed)
        if worker.runtime.late_gpu and worker.runtime.device != "cpu":
            self.networks_moved.wait()

    def _own_worker(self) -> _Worker:
        """Return this thread's worker, after starting its process if that is not running."""
        with self.lock:
            if self.closed:
                raise InputError("The run was stopped.")
            self.this_thread.worker.start()
        return self.this_thread.worker

    def _queue(self, number: int, unit: Unit) -> Future[UnitReport]:
        return self.threads.submit(self._compute, number, unit, self.gpus.expect(unit))

    def _compute(self, number: int, unit: Unit, timed: Callable[[int], None]) -> UnitReport:
        def at(index: int) -> None:
            timed(index)
            self.progress(number, index)

        report = self._run_with_retries(unit, at)
        if report.on_gpu:
            self.networks_moved.set()
        self.progress(number, len(unit.jobs))
        seconds = sum(report.stages.values())
        log.debug("Unit %d: %s in %.1f s.", number, counted(len(unit.jobs), "clip"), seconds)
        return report

    def _run_with_retries(self, unit: Unit, at: Callable[[int], None]) -> UnitReport:
        total = UnitReport()
        waiting = [(unit.jobs, 0)]  # jobs, and how many tries of them have failed
        while waiting:
            jobs, tries = waiting.pop()
            last_try = tries >= len(RETRY_SECONDS)
            worker = self._own_worker()
            try:
                report = worker.run(partial(run_unit, replace(unit, jobs=jobs)), at)
            except WorkerLostError as lost:
                if lost.index is None and not last_try:
                    waiting.append((jobs, tries + 1))
                elif lost.index is None:
                    raise InputError(
                        "A worker keeps dying while it loads its networks. If memory is short, "
                        "use fewer --workers."
                    ) from None
                elif len(jobs) == 1 and tries:
                    total.failed[jobs[0].clip.id] = str(lost)
                else:
                    # A batch mixes clips, and a worker can be killed from outside. So a clip is
                    # only blamed for what happens again when it is alone.
                    others = [*jobs[: lost.index], *jobs[lost.index + 1 :]]
                    waiting += [(others, 0)] if others else []
                    waiting.append(([jobs[lost.index]], 1))
                continue
            except OSError as error:
                if last_try or error.errno in LASTING_ERRORS:
                    with writing(unit.store):
                        raise
                report = UnitReport(transient=[job.clip.id for job in jobs])
            if report.transient and not last_try:
                time.sleep(RETRY_SECONDS[tries])
                again = report.transient
                waiting.append(([job for job in jobs if job.clip.id in again], tries + 1))
                report.failed = {id: why for id, why in report.failed.items() if id not in again}
            total.add(report)
        return total

    def close(self) -> None:
        with self.lock:
            self.closed = True
        for worker in self.workers:
            worker.stop()
        self.networks_moved.set()
        self.threads.shutdown(cancel_futures=True)
        for process in (*self.workers, self.gpus):
            process.close()


def summed(futures: list[Future[UnitReport]]) -> UnitReport:
    total = UnitReport()
    for future in as_completed(futures):
        total.add(future.result())
    return total
