"""PyInstaller's recipe for dist/rmtui, the single file, and dist/rmtui-folder. See `make binary`."""

import re
import sys
from pathlib import Path

from PyInstaller.utils.hooks import (
    collect_data_files,
    collect_dynamic_libs,
    collect_submodules,
    copy_metadata,
    get_package_paths,
)

sys.path[:0] = [SPECPATH, str(Path(SPECPATH).parent / "engine")]
from build import source_archive
from notices import write_notices

# Commands, families and layouts are found by name, partly in folders without __init__.py.
site, package = map(Path, get_package_paths("rmtui"))
modules = [
    ".".join(path.relative_to(site).with_suffix("").parts).removesuffix(".__init__")
    for path in package.rglob("*.py")
]
# These load their parts by name too.
for name in ("rich._unicode_data", "textual.widgets", "textual_image.widget"):
    modules += collect_submodules(name)

data = collect_data_files("rmtui", excludes=["**/*.pyi"]) + collect_data_files("textual")
for name in ("duckdb", "llama-cpp-python", "onnxruntime", "textual"):
    data += copy_metadata(name)

libraries = []
for name in ("llama_cpp", "plotext"):
    libraries += collect_dynamic_libs(name, search_patterns=["*.so*", "*.dylib", "*.dll"])

analysis = Analysis(
    [str(Path(SPECPATH, "launch.py"))],
    binaries=libraries,
    datas=data,
    # DuckDB imports these from C++.
    hiddenimports=[*modules, "decimal", "pytz", "uuid", "zoneinfo"],
    # readline is under the GPL, and nothing here needs it.
    excludes=["optimum", "readline", "setuptools", "tkinter", "torch", "transformers"],
    hooksconfig={"matplotlib": {"backends": ["Agg", "PDF", "SVG"]}},
    # The LGPL asks that a user can replace it, so it stays a folder of source files.
    module_collection_mode={"textual_image": "py"},
)


# These belong to the machine's drivers, and a driver may need a newer C++ library than ours.
THE_MACHINES = re.compile(r"(lib(vulkan|cuda|nvidia-.*|stdc\+\+|gcc_s)\.|vulkan-1\.dll|nvcuda\.dll)")
binaries = [entry for entry in analysis.binaries if not THE_MACHINES.match(Path(entry[0]).name)]
notices = Path(DISTPATH, "THIRD-PARTY-NOTICES.txt")
sources = [source for _, source, kind in (*analysis.pure, *binaries, *analysis.datas) if kind != "SYMLINK"]
write_notices(notices, sources, source_archive())
files = [*analysis.datas, (notices.name, str(notices), "DATA")]

archive = PYZ(analysis.pure)
# This hook makes a temporary folder at every start, which a worker leaves behind, and in which
# matplotlib would list the machine's fonts again for every figure.
scripts = [entry for entry in analysis.scripts if entry[0] != "pyi_rth_mplconfig"]
options = {"name": "rmtui", "upx": False}
EXE(archive, scripts, binaries, files, **options)
program = EXE(archive, scripts, exclude_binaries=True, **options)
COLLECT(program, binaries, files, name="rmtui-folder", upx=False)
