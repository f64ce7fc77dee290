"""Compiles llama-cpp-python with only what rmtui loads, and installs it into this Python.

Each backend becomes a module that is loaded at run time, so a missing driver costs that backend
alone. The work is kept in a cache folder: an interrupted build goes on where it stopped, and
another virtual environment gets the finished wheel.

The CPU backend gains the kernels in float32/, and llama.cpp the changes in patches/. All of them
stay idle until rmtui asks for them.
"""

import argparse
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
TOOLS = ("cmake", "ninja", "scikit-build-core")
NEEDS = {
    "cuda": "NVIDIA's CUDA toolkit, with nvcc and cuBLAS",
    "metal": "a Mac",
    "vulkan": "the Vulkan SDK, or glslc with the SPIR-V headers and Vulkan's from 1.3.275",
}
"""The GPU backends, the best first."""

_ALWAYS = {
    "GGML_BACKEND_DL": "ON",
    "GGML_NATIVE": "OFF",
    "CMAKE_INSTALL_BINDIR": "llama_cpp/lib",
    "CMAKE_INSTALL_LIBDIR": "llama_cpp/lib",
    "CMAKE_INSTALL_RPATH": "@loader_path" if sys.platform == "darwin" else "$ORIGIN",
    # A wheel holds no links, so each further name of a library would be another copy of it.
    "CMAKE_PLATFORM_NO_VERSIONED_SONAME": "ON",
    "LLAMA_SUBPROCESS": "OFF",
    "GGML_CUDA_NCCL": "OFF",
    "GGML_CUDA_FA_QUANTS": "f16-f16",  # rmtui's cache is always f16
}
_X86_LEVELS = ("SSE42", "AVX", "AVX2", "BMI2", "FMA", "F16C")


def pinned_version() -> str:
    found = re.search(r'"llama-cpp-python==(.+)"', (ROOT / "pyproject.toml").read_text("utf-8"))
    assert found
    return found[1]


def cache_folder() -> Path:
    given = os.environ.get("RMTUI_BUILD_CACHE")
    return Path(given).resolve() if given else Path.home() / ".cache" / "rmtui-build"


def _environment() -> dict[str, str]:
    """With pip's cmake and ninja on the path."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    return {**os.environ, "PATH": path}


def pip(*arguments: str | Path, **variables: str) -> None:
    command = [sys.executable, "-m", "pip", "--disable-pip-version-check", *map(str, arguments)]
    if subprocess.run(command, env=_environment() | variables).returncode:
        raise SystemExit(f"`pip {arguments[0]}` failed, for the reason above.")


def source_archive() -> Path:
    archive = cache_folder() / f"llama_cpp_python-{pinned_version()}.tar.gz"
    if not archive.exists():
        wanted = ("--no-binary", "llama-cpp-python", f"llama-cpp-python=={pinned_version()}")
        pip("download", "--quiet", "--no-deps", "--dest", archive.parent, *wanted)
    return archive


def patches() -> str:
    return "".join(path.read_text("utf-8") for path in sorted(HERE.glob("patches/*.patch")))


def patched_source(archive: Path) -> Path:
    """Unpacked again whenever the patches change. The other files keep their times, and objects."""
    source = cache_folder() / f"llama_cpp_python-{pinned_version()}"
    stamp = source / "applied.patch"
    applied = stamp.read_text("utf-8") if stamp.exists() else ""
    if applied == patches():
        return source
    if not shutil.which("patch"):
        raise SystemExit("llama.cpp is changed with the program `patch`. Install it.")
    source.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=source.parent) as folder, tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
        fresh = Path(folder, source.name)
        code = fresh / "vendor" / "llama.cpp"
        for name in re.findall(r"^\+\+\+ b/(.+)$", applied, re.MULTILINE):
            (code / name).touch()
        (fresh / stamp.name).write_text(patches(), "utf-8", newline="\n")
        command = ["patch", "-p1", "--silent", "--fuzz=0", "--input", str(fresh / stamp.name)]
        if subprocess.run(command, cwd=code, stdin=subprocess.DEVNULL).returncode:
            raise SystemExit(f"The patches in {HERE / 'patches'} do not fit this llama.cpp.")
        shutil.rmtree(source, ignore_errors=True)
        fresh.rename(source)
    return source


def compilable() -> list[str]:
    """The GPU backends whose tools are on this machine."""
    environment = _environment()
    cmake = shutil.which("cmake", path=environment["PATH"]) or "cmake"
    with tempfile.TemporaryDirectory() as folder:
        command = [cmake, "-S", str(HERE / "probe"), "-B", folder]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(f"{done.stderr}\nllama.cpp needs a C++ compiler. Install one.")
        return [name for name in Path(folder, "found").read_text().split(";") if name]


def choose(asked: str, possible: Sequence[str], *, portable: bool, nvidia: bool) -> list[str]:
    """The GPU backends to compile. `nvidia` says that this machine has NVIDIA's driver."""
    if asked != "auto":
        names = [name for name in asked.split(",") if name != "cpu"]
        for name in names:
            if name not in NEEDS:
                raise SystemExit(f"{name} is no backend. Give auto, cpu, or {', '.join(NEEDS)}.")
            if name not in possible:
                raise SystemExit(f"The {name} backend cannot be compiled. It needs {NEEDS[name]}.")
        return sorted(names)
    if portable:
        return sorted(possible)
    return [name for name in NEEDS if name in possible and (nvidia or name != "cuda")][:1]


def _output(*command: str) -> str:
    if not shutil.which(command[0]):
        return ""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return "" if done.returncode else done.stdout


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def cmake_options(backends: Sequence[str], *, portable: bool) -> dict[str, str]:
    """They name the hardware, so that a shared home folder gives no wheel to another machine."""
    options = _ALWAYS | {f"GGML_{name.upper()}": str(int(name in backends)) for name in NEEDS}
    options["GGML_CPU_ALL_VARIANTS"] = str(int(portable))
    if not portable:
        features = _output("c++", "-march=native", "-dM", "-E", "-xc++", "-")
        options["RMTUI_CPU"] = _digest(features or platform.processor())
        cards = _output("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").split()
        if "cuda" in backends and cards:
            names = {f"{card.replace('.', '')}-real" for card in cards}
            options["CMAKE_CUDA_ARCHITECTURES"] = ";".join(sorted(names))
        if sys.platform != "win32":  # trim.cmake asks the compiler for this CPU's instructions
            options |= {f"GGML_{level}": "OFF" for level in _X86_LEVELS}
    return options


def build_wheel(backends: Sequence[str], *, portable: bool, archive: Path | None = None) -> Path:
    options = cmake_options(backends, portable=portable)
    extra = os.environ.get("CMAKE_ARGS", "")
    additions = [path.read_text("utf-8") for path in sorted(HERE.glob("float32/*"))]
    additions += [(HERE / "trim.cmake").read_text("utf-8"), patches()]
    recipe = repr([options, additions, extra, pinned_version(), platform.machine()])
    wheels = cache_folder() / "wheels" / _digest(recipe)
    if not any(wheels.glob("*.whl")):
        print("Compiling llama.cpp. On two cores that takes 10 to 30 minutes, once.", flush=True)
        source = patched_source(archive or source_archive())
        # CMake remembers its options, so a build for any card keeps apart from this card's.
        kind = ["portable"] if portable and "cuda" in backends else []
        work = source.with_name("-".join([source.name, "objects", *backends, *kind]))
        options["CMAKE_PROJECT_llama.cpp_INCLUDE"] = (HERE / "trim.cmake").as_posix()
        settings = [f"cmake.define.{name}={value}" for name, value in options.items()]
        settings += [f"build-dir={work}", "cmake.verbose=false"]
        # The binding installs into its source too, from where another build would get the files.
        shutil.rmtree(source / "llama_cpp" / "lib", ignore_errors=True)
        pip(
            *("wheel", "--quiet", "--no-deps", "--no-build-isolation", "--wheel-dir", wheels),
            *(f"--config-settings={setting}" for setting in settings),
            source,
            CMAKE_BUILD_PARALLEL_LEVEL=str(os.cpu_count()),
        )
    return next(wheels.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="?", default="auto", help="auto, cpu, or as cuda,vulkan")
    parser.add_argument("--portable", action="store_true", help="for other machines too")
    parser.add_argument("--source", type=Path, help="llama-cpp-python's, in place of a download")
    parser.add_argument("--no-install", action="store_true", help="only print the wheel's path")
    given = parser.parse_args()
    if not given.no_install:
        pip("install", "--quiet", *TOOLS)
    nvidia = bool(shutil.which("nvidia-smi"))
    backends = choose(given.backends, compilable(), portable=given.portable, nvidia=nvidia)
    print(f"llama.cpp's backends: {', '.join([*backends, 'cpu'])}.", flush=True)
    if given.backends == "auto" and not backends:
        print(f"No GPU backend can be compiled here. Vulkan needs {NEEDS['vulkan']}.", flush=True)
    wheel = build_wheel(backends, portable=given.portable, archive=given.source)
    if given.no_install:
        print(wheel)
    else:
        pip("install", "--quiet", "--force-reinstall", "--no-deps", wheel)


if __name__ == "__main__":
    main()
