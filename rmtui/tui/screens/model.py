"""A screen that asks a run's model, and stays alive while it waits."""

import threading
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from textual.message import Message

from rmtui.errors import RmtuiError
from rmtui.store.database import QueryError
from rmtui.tui.screens.base import BaseScreen

T = TypeVar("T")


class ModelScreen(BaseScreen):
    _stop: threading.Event | None = None

    @dataclass
    class Heard(Message):
        """From the thread that `token` stops."""

        token: threading.Event
        act: Callable[[], object]

    @property
    def is_asking(self) -> bool:
        return self._stop is not None

    def ask(
        self,
        work: Generator[T, None, object],
        heard: Callable[[T], object],
        ended: Callable[[str], object],
    ) -> None:
        """`heard` gets all that the work yields, and `ended` its error or nothing."""
        self.halt()
        stop = self._stop = threading.Event()

        def end(problem: str) -> None:
            self.halt()
            ended(problem)

        def follow() -> None:
            problem = ""
            try:
                with closing(work):
                    for news in work:
                        if stop.is_set():
                            return
                        self.post_message(self.Heard(stop, partial(heard, news)))
            except Exception as error:  # a thread that died of it would leave the screen waiting
                known = isinstance(error, RmtuiError | OSError | QueryError)
                problem = str(error) if known else repr(error)
            self.post_message(self.Heard(stop, partial(end, problem)))

        # Not one of Textual's workers, for whose threads quitting would wait.
        threading.Thread(target=follow, daemon=True).start()

    def on_model_screen_heard(self, heard: Heard) -> None:
        if heard.token is self._stop:
            heard.act()

    def halt(self) -> None:
        if self._stop:
            self._stop.set()
        self._stop = None

    def on_unmount(self) -> None:
        self.halt()
