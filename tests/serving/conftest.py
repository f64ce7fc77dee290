import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

from rmtui.exporters.export import export
from rmtui.exporters.options import ExportOptions
from rmtui.exporters.random_model import WIDTH

collect_ignore = ["test_serve.py"] if sys.platform == "win32" else []  # it stops by signals


@pytest.fixture(scope="session")
def head(tiny_checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    weight = np.random.default_rng(0).standard_normal((1, WIDTH), np.float32) / 8
    save_file({"weight": weight}, folder / "head.safetensors")
    options = ExportOptions("f32", head=folder / "head.safetensors")
    return export(tiny_checkpoint, folder / "head", options).folder
