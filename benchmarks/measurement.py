"""Measures wall time and peak memory."""

import contextlib
import gc
import multiprocessing
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from statistics import median

import psutil

# Names of the libraries that several families compare.
HEDGEROW = "hedgerow"
SKLEARN = "scikit-learn"
INTELEX = "intelex"
LIGHTGBM = "LightGBM"
XGBOOST = "XGBoost"
HESSBOOST = "hessboost"


@dataclass
class Timings:
    """The output of `time_interleaved`, by the name of each call."""

    seconds: dict[str, list[float]] = field(default_factory=dict)  # one time per round
    results: dict[str, object] = field(default_factory=dict)  # the return value in the last round

    def extend(self, later_timings):
        """Append the rounds of `later_timings`, and drop the calls that it lacks."""
        self.seconds = {name: self.seconds[name] + seconds for name, seconds in later_timings.seconds.items()}
        self.results = later_timings.results

    def get_median_seconds(self, name=HEDGEROW):
        return median(self.seconds[name])

    def get_min_seconds(self, name=HEDGEROW):
        return min(self.seconds[name])

    def compute_speedup(self, peer, subject=HEDGEROW):
        """Return the median over the rounds of the time of `peer` divided by the time of `subject`."""
        pairs = zip(self.seconds[peer], self.seconds[subject], strict=True)
        return median(peer_seconds / subject_seconds for peer_seconds, subject_seconds in pairs)

    def find_fastest_peer(self):
        return min((name for name in self.seconds if name != HEDGEROW), key=self.get_median_seconds)


def time_interleaved(calls, round_count):
    """Time each function of the dict `calls` once per round, in order, so that a change in load affects all alike.

    The caller compiles the kernels beforehand.
    """
    timings = Timings()
    for _ in range(round_count):
        for name, call in calls.items():
            timings.results.pop(name, None)
            gc.collect()
            time.sleep(0.05)  # lets the previous library's threads stop spinning
            start = time.perf_counter()
            timings.results[name] = call()
            timings.seconds.setdefault(name, []).append(time.perf_counter() - start)
    return timings


def time_call(call, round_count):
    """Return the median seconds of `call` over `round_count` rounds."""
    return time_interleaved({HEDGEROW: call}, round_count).get_median_seconds()


@cache
def can_instantiate(estimator_class):
    """Return whether `estimator_class()` works. Some of intelex's classes fail with a newer scikit-learn."""
    try:
        estimator_class()
    except TypeError as error:
        print(f"Skipping {estimator_class.__module__}: {error}", file=sys.stderr)
        return False
    return True


def run_in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


@contextlib.contextmanager
def poll_in_background(callback, interval_seconds):
    """Call `callback` from another thread every `interval_seconds`, until the context exits."""
    stop_event = threading.Event()

    def poll():
        while not stop_event.wait(interval_seconds):
            callback()

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def measure_peak_memory(call):
    """Return the peak increase of the resident set size during `call`, in MB.

    Use it in a new process, because the allocator can reuse freed memory without increasing the resident set.
    """
    process = psutil.Process()
    rss_samples = []

    def sample_rss():
        rss_samples.append(process.memory_info().rss)

    sample_rss()
    with poll_in_background(sample_rss, 0.002):
        call()
        sample_rss()
    return (max(rss_samples) - rss_samples[0]) / 1e6


def compute_memory_ratio(peak_mb, reference_mb):
    """Return `peak_mb / reference_mb`, or None if the reference was too small to increase the resident set."""
    return peak_mb / reference_mb if reference_mb else None


def predict_each_row(predict, rows):
    return list(map(predict, rows))
