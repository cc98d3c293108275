"""The worker processes, seen from the main process."""

import atexit
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import jax

from dctjax.envs.adapters.gymnasium_factory import EnvironmentFactory
from dctjax.errors import InputError, import_extra
from dctjax.parallel.cpu_count import count_available_cores
from dctjax.parallel.host_callbacks import raise_pending_error
from dctjax.rollout.host.messages import HEARTBEAT_SECONDS, EpisodeRequest, EpisodeResult, Reply
from dctjax.rollout.host.worker import EXIT_TIMEOUT_SECONDS

# `multiprocessing` would fork, which deadlocks once JAX has started, or run the user's script again.
_WORKER_COMMAND = (sys.executable, "-P", "-c", "from dctjax.rollout.host.worker import main; main()")
_WORKER_VARIABLES = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_MIN_STARTUP_TIMEOUT_SECONDS = 60.0
_IDLE_TIMEOUT_SECONDS = 30.0
_CHUNKS_PER_WORKER = 4  # of the remaining requests, so that chunks shrink toward the end of a batch
_MAX_CHUNK_SIZE = 256

_Replies = queue.SimpleQueue[tuple["_Worker", Reply, object]]


class _Worker:
    """One process, with a thread that forwards its replies to a queue."""

    def __init__(self, replies: _Replies) -> None:
        variables = {
            **dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"),
            **os.environ,
            **_WORKER_VARIABLES,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),  # noqa: PTH100
        }
        # In its own session, a worker gets no Ctrl-C from the terminal, and has its own process group.
        self.process = subprocess.Popen(
            _WORKER_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=variables,
            start_new_session=True,
        )
        threading.Thread(target=self._forward_replies, args=(replies,), daemon=True).start()

    def send_message(self, message: object) -> None:
        assert self.process.stdin
        pickled_message = import_extra("cloudpickle", "gymnasium").dumps(message)
        with suppress(OSError):  # The process has exited, which `_forward_replies` reports.
            pickle.dump(pickled_message, self.process.stdin)
            self.process.stdin.flush()

    def request_exit(self) -> None:
        assert self.process.stdin
        with suppress(OSError):
            self.process.stdin.close()

    def kill_after(self, timeout_seconds: float) -> int:
        """Wait for the process to exit, then kill its process group. Return its exit status."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_seconds)
        if hasattr(os, "killpg"):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        return self.process.wait()

    def _forward_replies(self, replies: _Replies) -> None:
        assert self.process.stdout
        with self.process.stdout as stream, suppress(EOFError, pickle.UnpicklingError):
            while True:
                reply, payload = pickle.load(stream)
                replies.put((self, reply, payload))
        replies.put((self, Reply.EXITED, None))


class WorkerPool:
    """Processes that each hold one instance of an environment. After an exception, the pool is closed."""

    def __init__(self, factory: EnvironmentFactory, worker_count: int) -> None:
        self.factory = factory
        self._worker_count = worker_count
        self._replies: _Replies = queue.SimpleQueue()
        self._workers: list[_Worker] = []
        self._deadlines: dict[_Worker, float] = {}  # of each busy worker's next reply

    def run_episodes(self, requests: Sequence[EpisodeRequest]) -> list[EpisodeResult]:
        """Return the result of each request. It does not depend on which worker runs it."""
        try:
            self._start_workers(min(self._worker_count, len(requests)))
            return self._distribute_requests(requests)
        except BaseException:
            self.close(timeout_seconds=0)
            raise

    def close(self, timeout_seconds: float = EXIT_TIMEOUT_SECONDS) -> None:
        """End all processes. A later call of `run_episodes` starts new ones."""
        workers = self._workers
        self._workers = []
        self._deadlines = {}
        self._replies = queue.SimpleQueue()
        for worker in workers:
            worker.request_exit()
        for worker in workers:
            worker.kill_after(timeout_seconds)

    def _start_workers(self, count: int) -> None:
        new_workers = []
        while len(self._workers) < count:
            new_workers.append(_Worker(self._replies))
            self._workers.append(new_workers[-1])
        timeout_seconds = max(self.factory.timeout_seconds, _MIN_STARTUP_TIMEOUT_SECONDS)
        for worker in new_workers:
            worker.send_message(self.factory)
            self._deadlines[worker] = time.monotonic() + timeout_seconds
        while self._deadlines:
            self._wait_for_results()

    def _distribute_requests(self, requests: Sequence[EpisodeRequest]) -> list[EpisodeResult]:
        chunk_starts: dict[_Worker, int] = {}
        chunk_results: dict[int, list[EpisodeResult]] = {}  # by the index of the chunk's first request
        idle_workers = list(self._workers)
        next_index = 0
        while next_index < len(requests) or self._deadlines:
            while idle_workers and next_index < len(requests):
                even_size = (len(requests) - next_index) // (_CHUNKS_PER_WORKER * len(self._workers))
                chunk_size = min(max(even_size, 1), _MAX_CHUNK_SIZE)
                worker = idle_workers.pop()
                worker.send_message(requests[next_index : next_index + chunk_size])
                self._extend_deadline(worker)
                chunk_starts[worker] = next_index
                next_index += chunk_size
            worker, results = self._wait_for_results()
            chunk_results[chunk_starts[worker]] = results
            idle_workers.append(worker)
        return [result for start in sorted(chunk_results) for result in chunk_results[start]]

    def _wait_for_results(self) -> tuple[_Worker, list[EpisodeResult]]:
        """Return the next busy worker that finishes, with its results."""
        while True:
            worker, reply, payload = self._wait_for_reply()
            if reply is Reply.HEARTBEAT:
                self._extend_deadline(worker)
            elif reply is Reply.ERROR:
                raise InputError(payload)
            elif reply is Reply.EXITED:
                status = worker.kill_after(EXIT_TIMEOUT_SECONDS)
                cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
                raise InputError(f"the worker process that runs {self.factory.label} {cause}")
            else:
                assert isinstance(payload, list)
                del self._deadlines[worker]
                return worker, payload

    def _wait_for_reply(self) -> tuple[_Worker, Reply, object]:
        while True:
            # Short waits, to notice Ctrl-C and to exclude the time for which this process is suspended.
            raise_pending_error()
            start_time = time.monotonic()
            if self._replies.empty() and start_time > min(self._deadlines.values()):
                raise InputError(
                    f"{self.factory.label} hangs: a call of its reset or step has not returned within "
                    f"task.step_timeout_seconds={self.factory.timeout_seconds:g}"
                )
            reply = None
            with suppress(queue.Empty):
                reply = self._replies.get(timeout=HEARTBEAT_SECONDS)
            suspended_seconds = time.monotonic() - start_time - HEARTBEAT_SECONDS
            for worker in self._deadlines:
                self._deadlines[worker] += max(suspended_seconds, 0)
            if reply:
                return reply

    def _extend_deadline(self, worker: _Worker) -> None:
        self._deadlines[worker] = time.monotonic() + self.factory.timeout_seconds + HEARTBEAT_SECONDS


class _SharedPool:
    """The one pool of this process. It serves one task at a time, and closes itself when idle."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pool: WorkerPool | None = None
        self._idle_timer: threading.Timer | None = None

    def run_episodes(
        self, factory: EnvironmentFactory, requests: Sequence[EpisodeRequest]
    ) -> list[EpisodeResult]:
        with self._lock:
            if self._pool is None or self._pool.factory is not factory:
                self._close_pool()
                self._pool = WorkerPool(factory, count_workers())
            self._cancel_idle_timer()
            results = self._pool.run_episodes(requests)
            self._idle_timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, self.close)
            self._idle_timer.daemon = True
            self._idle_timer.start()
            return results

    def close(self) -> None:
        with self._lock:
            self._close_pool()

    def _close_pool(self) -> None:
        self._cancel_idle_timer()
        if self._pool is not None:
            self._pool.close()
        self._pool = None

    def _cancel_idle_timer(self) -> None:
        if self._idle_timer is not None:
            self._idle_timer.cancel()


_shared_pool = _SharedPool()
atexit.register(_shared_pool.close)


def run_episodes(factory: EnvironmentFactory, requests: Sequence[EpisodeRequest]) -> list[EpisodeResult]:
    """Run episodes in the worker processes, which are started if necessary."""
    return _shared_pool.run_episodes(factory, requests)


def close_workers() -> None:
    """End the worker processes, if there are any."""
    _shared_pool.close()


def count_workers() -> int:
    """Return the cores of this job: its CPU devices if `use_all_cores` has set them, or else all allowed."""
    device_count = jax.config.values["jax_num_cpu_devices"]
    return device_count if device_count > 0 else count_available_cores()
