"""A progress bar on standard error."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def open_progress_bar(unit: str | None, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a thread-safe function that advances the bar by one `unit` of `total`. If `unit` is None, show no bar."""
    if unit is None:
        yield lambda: None
        return
    from tqdm import tqdm

    lock = threading.Lock()
    with tqdm(total=total, unit=f" {unit}") as bar:

        def advance_bar() -> None:
            with lock:
                bar.update()

        yield advance_bar
