"""Lets an iterator run ahead of its reader, in another thread."""

import queue
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import TypeVar

T = TypeVar("T")


def run_ahead(thread: Executor, values: Iterator[T]) -> Iterator[T]:
    """Yields the same values, and raises the same errors."""
    ready: queue.SimpleQueue[tuple[T] | None] = queue.SimpleQueue()
    unwanted = threading.Event()

    def produce() -> None:
        try:
            for value in values:
                ready.put((value,))
                if unwanted.is_set():
                    break
        finally:
            ready.put(None)

    job = thread.submit(produce)
    try:
        while found := ready.get():
            yield found[0]
    finally:
        unwanted.set()
        error = job.exception()
    if error:
        raise error
