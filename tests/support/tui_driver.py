"""Drives the interface by keys, and reads its screen as text."""

import asyncio
import json
import os
import re
import shutil
import time
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from PIL import Image

from rmtui.cli import main
from rmtui.store.runs import find_run
from rmtui.tui import app as application
from rmtui.tui.app import Browser
from rmtui.tui.workspace import Workspace

SNAPSHOTS = Path(__file__).parents[1] / "tui" / "snapshots"
GIVE_UP_SECONDS = 120

# The length baselines make every score known: `longer` is wrong on rows 1, 2 and 4, and ties on 5.
PAIRS = [
    ("sums", "What is 2 + 2?", "It is four.", "Five.", {}),
    ("sums", "What is 3 + 4?", "It is 7.", "It is 8, or so.", {"error_types": ["counting"]}),
    (
        "sights",
        "What is this?",
        "A red cat.",
        "A blue cat on a very large mat.",
        {"image": "a.png"},
    ),
    ("sights", "And this?", "A dog in the snow.", "A dog.", {"image": "b.png"}),
    ("words", "Say hello.", "Hello.", "Go away.", {"error_types": ["safety"]}),
    ("words", "Say yes.", "Yes", "Yup", {}),
]


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    path = tmp_path_factory.mktemp("pairs") / "rows.jsonl"
    for name, colour in (("a.png", "red"), ("b.png", "white")):
        image = Image.new("RGB", (96, 64), "navy")
        image.paste(colour, (20, 13, 70, 47))
        image.save(path.with_name(name))
    names = ("subset", "prompt", "chosen", "rejected")
    rows = [dict(zip(names, texts, strict=True)) | rest for *texts, rest in PAIRS]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="session")
def filled_store(pairs):
    path = pairs.with_name("filled.duckdb")
    for name in ("shorter", "longer"):
        options = [f"--model=baseline:{name}", f"--name={name}", f"--db={path}"]
        assert main.run(["run", str(pairs), *options]) == 0
    return path


@pytest.fixture
def two_runs(filled_store, store):
    """`shorter`, and then `longer`, which is the latest."""
    store.path.parent.mkdir(exist_ok=True)
    shutil.copy(filled_store, store.path)


class Driver:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def screen(self):
        return self.app.screen

    @property
    def strips(self):
        return self.screen._compositor.render_strips()

    @property
    def text(self):
        return "".join(strip.text.rstrip() + "\n" for strip in self.strips)

    @property
    def notices(self):
        return "\n".join(notice.message for notice in self.app._notifications)

    def styled(self, test):
        """The pieces of text on the screen whose style passes the test."""
        return [s.text for strip in self.strips for s in strip if s.style and test(s.style)]

    async def until(self, condition):
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"It never happened:\n{self.text}{self.notices}"
            await asyncio.sleep(0.01)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))

    async def settle(self):
        """Until no work is under way, and none follows from the work that has ended."""

        def idle():
            screen = self.screen
            nodes = [self.app, *screen.walk_children(with_self=True)]
            return (
                screen.is_mounted
                and all(worker.is_finished for worker in self.app.workers)
                and not any(node.message_queue_size for node in nodes)
                and not (screen._layout_required or screen._callbacks or screen._dirty_widgets)
            )

        calm = 0
        while calm < 3:
            await self.pilot.pause(0)
            calm = calm + 1 if idle() else 0
            await self.until(idle)

    async def press(self, *keys, settle=True):
        for key in keys:
            self.app.simulate_key(key)
            await (self.settle() if settle else self.pilot.pause(0))

    async def enter(self, text, key="enter"):
        """Put the text in the focused field, and submit it."""
        field = self.app.focused
        setattr(field, "value" if hasattr(field, "value") else "text", text)
        await self.press(key)

    async def pick(self, name):
        """Choose from the open list."""
        grid = self.app.focused
        for index in range(grid.count):
            grid.move(index)
            if grid.render_line(1 + index - grid.scroll_offset.y).text.startswith(f"▌{name}"):
                return await self.press("enter")
        raise AssertionError(f"{name} is not on offer:\n{self.text}")

    async def matches(self, name):
        def shown():
            """Without the screen's scroll bar, since a page's length depends on its paths."""
            return re.sub(" *[▁-▇]$", "", self.text, flags=re.MULTILINE)

        path = SNAPSHOTS / f"{name}.txt"
        if os.environ.get("RMTUI_UPDATE_SNAPSHOTS"):
            await self.pilot.pause(1)
            path.write_text(shown(), "utf-8")
        expected = path.read_text("utf-8")
        try:
            await asyncio.wait_for(self.until(lambda: shown() == expected), 20)
        except TimeoutError:
            assert shown() == expected, "If this is meant, set RMTUI_UPDATE_SNAPSHOTS=1."


@pytest.fixture
def tui(store, monkeypatch):
    """`async with tui() as ui:` opens the interface on the default store."""
    monkeypatch.setattr(application, "TICK_SECONDS", 0.1)
    monkeypatch.delenv("NO_COLOR", raising=False)

    @asynccontextmanager
    async def open_(run=None, size=(80, 24), reviewer="first", **options):
        workspace = Workspace(store, reviewer, **options)
        app = Browser(workspace, find_run(store, run) if run else None)
        try:
            async with app.run_test(size=size) as pilot:
                driver = Driver(pilot)
                await driver.settle()
                yield driver
        finally:
            workspace.processes.stop_all()

    return open_
