"""`build_server.py ARCHIVE FLAGS`: compiles llama-server into the build cache, and prints its path.

An interrupted build goes on where it stopped.
"""

import hashlib
import importlib.util
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "engine"))

from build import cache_folder, pinned_version  # noqa: E402


def engine_libraries() -> Path:
    """The folder of the installed engine's libraries and backends."""
    package = importlib.util.find_spec("llama_cpp")
    if not (package and package.origin):
        raise SystemExit("llama-server is linked to the engine. Run the stage `build` first.")
    return Path(package.origin).parent / "lib"


def _cmake(*arguments: str | Path) -> None:
    if subprocess.run(["cmake", *arguments], stdout=sys.stderr).returncode:
        raise SystemExit("llama-server could not be compiled, for the reason above.")


def build_server(archive: Path, flags: str) -> Path:
    recipe = (HERE / "server" / "CMakeLists.txt").read_bytes()
    digest = hashlib.sha256(recipe + flags.encode()).hexdigest()[:16]
    folder = cache_folder() / f"server-{pinned_version()}-{digest}"
    source, work, program = folder / "source", folder / "objects", folder / "llama-server"
    if program.exists():
        return program
    if not source.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch, tarfile.open(archive) as tar:
            tar.extractall(scratch, filter="data")
            next(Path(scratch).glob("*/vendor/llama.cpp")).rename(source)
    # CMake ties its objects to the folder of this file, and the next kit may lie elsewhere.
    (folder / "CMakeLists.txt").write_bytes(recipe)
    options = {"LLAMA": source, "ENGINE": engine_libraries(), "CMAKE_CXX_FLAGS": flags}
    _cmake("-S", folder, "-B", work, *(f"-D{name}={value}" for name, value in options.items()))
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(os.cpu_count())
    _cmake("--build", work, "--target", program.name, "--parallel", jobs)
    return (work / program.name).rename(program)


if __name__ == "__main__":
    print(build_server(Path(sys.argv[1]), sys.argv[2]))
