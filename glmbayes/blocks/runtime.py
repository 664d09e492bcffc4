"""Threads, BLAS limits and progress. Work is split the same way whatever the thread count."""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache, partial
from operator import call
from typing import TYPE_CHECKING

import numpy as np
from threadpoolctl import LibController, ThreadpoolController

if TYPE_CHECKING:
    from tqdm import tqdm

PROGRESS_DELAY = 2.0  # seconds; a faster call shows no bar
REFRESH_INTERVAL = 0.25  # seconds between updates of the bar during a long step
MIN_LOOP_DURATION = 0.5  # seconds; a shorter loop, such as one pass of many, leaves the bar as is
LOOP_SHARE = 2 / 3  # of the unfilled bar, since the number of loops to come is unknown
MAX_THREADS = 8

type Reporter = Callable[[int, int | None], None]


@cache
def _raise_mmap_threshold() -> None:
    """Free one large, untouched block, after which glibc reuses the memory of work arrays.

    Otherwise it returns each of them to the system, and page faults slow a small fit by a quarter.
    """
    np.empty(2**21)


@cache
def _find_blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


class _BlasLimit:
    """Holds BLAS at one thread while any call is running, and then restores the caller's setting.

    Our own threads use the cores better on cache-sized blocks, and threaded BLAS would make the
    last digits depend on the machine.
    """

    def __init__(self) -> None:
        self.lock, self.user_count = threading.Lock(), 0
        self.limits: list[tuple[LibController, int]] = []

    def __enter__(self) -> None:
        with self.lock:
            if not self.user_count:
                # threadpoolctl's `limit` inspects each library again, which is 2% of a small fit.
                self.limits = [
                    (library, library.get_num_threads()) for library in _find_blas_libraries()
                ]
                for library, _ in self.limits:
                    library.set_num_threads(1)
            self.user_count += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.user_count -= 1
            if not self.user_count:
                for library, count in self.limits:
                    library.set_num_threads(count)


class _Progress:
    """One bar for a whole call, which appears only after `PROGRESS_DELAY` and only advances."""

    def __init__(self, stage: str, show: bool | None) -> None:
        self.show_time = time.monotonic() + {None: PROGRESS_DELAY, True: 0.0, False: np.inf}[show]
        self.bar: tqdm | None = None
        self.stage = stage
        self.fraction = 0.0
        self.get_outer_loop: Callable[[], Reporter | None] = lambda: None
        self.lock = threading.Lock()

    def refresh(self) -> None:
        if time.monotonic() >= self.show_time:
            with self.lock:
                self._draw()

    def start_loop(self) -> Reporter:
        """Only the outermost loop advances the bar. It ends when its reporter is released."""
        if self.get_outer_loop():
            return lambda completed, total: self.refresh()
        start_fraction, report_time = self.fraction, time.monotonic() + MIN_LOOP_DURATION

        def report(completed: int, total: int | None) -> None:
            if total and time.monotonic() >= report_time:
                gain = LOOP_SHARE * (1 - start_fraction) * completed / total
                self.fraction = max(self.fraction, start_fraction + gain)
            self.refresh()

        self.get_outer_loop = weakref.ref(report)
        return report

    @contextmanager
    def refresh_periodically(self) -> Iterator[None]:
        """Refresh the bar during long steps that report no progress, such as another library's."""
        stopped = threading.Event()

        def refresh() -> None:
            while not stopped.wait(REFRESH_INTERVAL):
                self.refresh()

        thread = threading.Thread(target=refresh, name="glmbayes progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()

    def _draw(self) -> None:
        # The total work is unknown, so there is neither a percentage nor a remaining time.
        bar_format = "{desc}: |{bar}| {elapsed}" if self.fraction else "{desc}: {elapsed}"
        if self.bar is None:
            from tqdm import tqdm

            self.bar = tqdm(
                desc=self.stage,
                total=1,
                leave=False,
                miniters=0,
                mininterval=0.2 if sys.stderr.isatty() else 2.0,  # a log keeps every redraw
                bar_format=bar_format,
            )
        if self.bar.disable:  # by the environment variable TQDM_DISABLE
            return
        self.bar.bar_format = bar_format
        self.bar.n = self.bar.last_print_n = self.fraction
        self.bar.set_description_str(self.stage, refresh=self.bar.desc != self.stage)
        self.bar.update(0)


_blas_limit = _BlasLimit()
_progress: ContextVar[_Progress | None] = ContextVar("progress", default=None)
_in_worker: ContextVar[bool] = ContextVar("in_worker", default=False)
_is_serial: ContextVar[bool] = ContextVar("is_serial", default=False)


@contextmanager
def computation_context(
    stage: str = "Working", progress: bool | None = None, long_steps: bool = False
) -> Iterator[None]:
    """The context for all numerical work. Overflow is expected there, and is checked by value.

    `long_steps` says that a single step may take seconds.
    """
    if outer := _progress.get():
        previous, outer.stage = outer.stage, stage
        try:
            yield
        finally:
            outer.stage = previous
        return
    _raise_mmap_threshold()
    state = _Progress(stage, progress)
    try:
        state.refresh()
        needs_refresh = long_steps and progress is not False
        refresher = state.refresh_periodically() if needs_refresh else nullcontext()
        with _progress.set(state), _blas_limit, np.errstate(all="ignore"), refresher:
            yield
    finally:
        if state.bar is not None:
            state.bar.close()


def get_progress_reporter() -> Reporter:
    """A function of the steps done and their total, which shows them if the call is slow."""
    state = None if _in_worker.get() else _progress.get()
    return state.start_loop() if state else lambda completed, total: None


def track_progress[T](items: Iterable[T], total: int | None = None) -> Iterator[T]:
    """Yield the items, and show progress if the call is slow."""
    report = get_progress_reporter()
    if total is None and hasattr(items, "__len__"):
        total = len(items)  # type: ignore[arg-type]
    for completed, item in enumerate(items):
        report(completed, total)
        yield item


def get_thread_count() -> int:
    setting = os.environ.get("GLMBAYES_THREADS", "")
    if setting.isdigit():
        return max(int(setting), 1)
    return min(os.process_cpu_count() or 1, MAX_THREADS)


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_count, thread_name_prefix="glmbayes")


if hasattr(os, "register_at_fork"):  # a forked child inherits the pool, but not its threads
    os.register_at_fork(after_in_child=_get_pool.cache_clear)


def single_threaded(enabled: bool) -> AbstractContextManager[object]:
    """Disable threads if `enabled`, for steps so short that synchronization would dominate."""
    return _is_serial.set(enabled or _is_serial.get())


def run_as_worker[T, R](function: Callable[[T], R], item: T) -> R:
    """Run `function` as one task of many: it starts no threads and shows no progress."""
    with _in_worker.set(True):
        return function(item)


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Results in order. Few tasks are pending, so memory is bounded and Ctrl-C is prompt."""
    items = list(items)
    is_serial = len(items) < 2 or _in_worker.get() or _is_serial.get()
    thread_count = 1 if is_serial else get_thread_count()
    if thread_count == 1:
        yield from map(function, track_progress(items) if len(items) > 1 else items)
        return
    run = partial(run_as_worker, function)
    tasks = (partial(copy_context().run, run, item) for item in track_progress(items))
    yield from _get_pool(thread_count).map(call, tasks, buffersize=2 * thread_count)
