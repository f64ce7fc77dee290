"""Settings under which keys are answered sooner."""

import gc
import os
import sys


def favour_latency() -> None:
    # Searching for cycles would slow the start, and stall a key now and then.
    gc.set_threshold(100_000)
    # A query's thread waits this long for each turn while the screen is being drawn.
    sys.setswitchinterval(0.0005)
    # Halves the wait for a frame. Textual reads it when it is imported.
    os.environ.setdefault("TEXTUAL_FPS", "120")
