"""Gathers the licence of everything that went into the binary, from the files that it came from."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path, PurePath

Notice = tuple[str, str]
"""A title and a text."""

_LICENCE = re.compile(r"(?i)(licen[cs]e|copying|notice|thirdpartynotices)(?!.*\.(pyc?|cmake)$)")
_COMMON = Path("/usr/share/common-licenses")


def _read(path: Path) -> str:
    return path.read_text("utf-8", errors="replace")


def _packages(used: set[Path]) -> Iterator[Notice]:
    for package in sorted(metadata.distributions(), key=lambda package: package.name.lower()):
        files = [Path(file.locate()).resolve() for file in package.files or ()]
        if package.name != "pyinstaller" and used.isdisjoint(files):  # its loader is always there
            continue
        about = package.metadata
        kinds = [line for line in about.get_all("Classifier") or () if line.startswith("License")]
        stated = about["License-Expression"] or about["License"] or "\n".join(kinds)
        texts = [_read(file) for file in files if _LICENCE.match(file.name)]
        if not stated and not texts:
            raise SystemExit(f"{package.name} states no licence, so it cannot be passed on.")
        home = "\n".join(about.get_all("Project-URL") or [about["Home-page"] or ""])
        inner = [_components(file) for file in files if file.parent.name == "sboms"]
        yield f"{package.name} {package.version}", "\n\n".join([home, *(texts or [stated]), *inner])


def _components(bill: Path) -> str:
    """What a package says that it has compiled in, such as Rust crates."""
    lines = []
    for part in json.loads(_read(bill)).get("components", ()):
        terms = [t.get("expression") or t["license"].get("id") for t in part.get("licenses", ())]
        if stated := ", ".join(filter(None, terms)):
            lines.append(f"Includes {part['name']} {part.get('version', '')}: {stated}")
    return "\n".join(lines)


def _llama_cpp(source: Path) -> Iterator[Notice]:
    """The wheel has only its binding's licence. Those of the C++ code are in the source."""
    with tarfile.open(source) as archive:
        for member in archive:
            path = PurePath(member.name)
            built = path.parts[2:3] == ("llama.cpp",) and {"ui", "cpp-httplib"}.isdisjoint(
                path.parts
            )
            if built and member.isfile() and _LICENCE.match(path.name):
                file = archive.extractfile(member)
                assert file is not None
                yield "/".join(path.parts[2:]), file.read().decode(errors="replace")


def _system_libraries(used: set[Path]) -> Iterator[Notice]:
    """Debian and its derivatives can say whose a library is. Elsewhere they are only named."""
    own = {Path(sys.prefix).resolve(), Path(sys.base_prefix, "lib").resolve()} - {Path("/usr/lib")}
    libraries = (path for path in used if re.search(r"\.(so|dylib|dll)\b", path.name))
    common: set[str] = set()
    owned: dict[Path | None, list[str]] = {}
    for library in sorted(path for path in libraries if own.isdisjoint(path.parents)):
        owned.setdefault(_copyright_file(library), []).append(library.name)
    for file, names in owned.items():
        if file is None:
            print(f"Add the licences of these libraries to the notices: {names}", file=sys.stderr)
        text = _read(file) if file else "Copied from the system on which the binary was built."
        common.update(re.findall(rf"{_COMMON}/([\w.-]*\w)", text))
        yield ", ".join(names), text
    for name in sorted(common | {"Apache-2.0"}):
        if (_COMMON / name).is_file():
            yield name, _read(_COMMON / name)


def _copyright_file(library: Path) -> Path | None:
    if not shutil.which("dpkg"):
        return None
    found = subprocess.run(["dpkg", "-S", f"*/{library.name}"], capture_output=True, text=True)
    file = Path("/usr/share/doc", found.stdout.partition(":")[0], "copyright")
    return file if file.is_file() else None


def _python() -> Notice:
    places = (Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix))
    licence = next(file for place in places if (file := place / "LICENSE.txt").is_file())
    return f"Python {sysconfig.get_python_version()}", _read(licence)


def write_notices(out: Path, sources: Sequence[str | None], llama_source: Path) -> None:
    used = {Path(source).resolve() for source in sources if source}
    notices = [*_packages(used), _python(), *_llama_cpp(llama_source), *_system_libraries(used)]
    rule = "=" * 80
    text = "".join(f"{rule}\n{title}\n{rule}\n\n{text.strip()}\n\n" for title, text in notices)
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(f"rmtui's binary holds the following software.\n\n{text}", "utf-8")
