"""Where rmtui keeps its files."""

import os
from pathlib import Path

from platformdirs import user_data_path

from rmtui.errors import InputError


def home() -> Path:
    chosen = os.environ.get("RMTUI_HOME")
    return Path(chosen).expanduser() if chosen else user_data_path("rmtui", appauthor=False)


def default_store() -> Path:
    return home() / "results.duckdb"


def models_folder() -> Path:
    return home() / "models"


def verifications_folder() -> Path:
    return home() / "verifications"


def sightings_folder() -> Path:
    """For the identity of each model that a run has used, the folder where it was last."""
    return home() / "sightings"


def cache_folder() -> Path:
    return home() / "cache"


def written_folder() -> Path:
    """An empty file for the hash of each result that rmtui wrote, and for that of its path."""
    return home() / "written"


def image_cache_bytes() -> int:
    """How much disk encoded images may take between runs. With 0, none are kept."""
    chosen = os.environ.get("RMTUI_IMAGE_CACHE_MB") or "2000"
    if not chosen.isdecimal():
        raise InputError(f"RMTUI_IMAGE_CACHE_MB is {chosen!r}. Set it to a whole number.")
    return int(chosen) * 1_000_000


def extracted_images_folder() -> Path:
    """Images that were embedded in a data file, each named by its hash."""
    return cache_folder() / "images"
