"""What the machine's GPU drivers offer, whatever the engines were built for."""

import ctypes
import importlib.util
import platform
import shutil
import sys
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_LOADER = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(
    sys.platform, "libvulkan.so.1"
)
_INSTANCE_INFO, _CPU_TYPE = 1, 4
_MOST_DEVICES = 64


class VulkanDevice(NamedTuple):
    name: str
    software: bool
    driver: int = 0


class _InstanceInfo(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("unused", ctypes.c_void_p * 7))


class _Properties(ctypes.Structure):
    _fields_ = (
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("type", ctypes.c_int),
        ("name", ctypes.c_char * 256),
        ("limits", ctypes.c_uint64 * 128),
    )


@cache
def vulkan_devices() -> tuple[list[VulkanDevice], str | None]:
    """In Vulkan's own order, and why if there is none. ggml cannot say which are software."""
    try:
        vulkan = ctypes.CDLL(_LOADER)
    except OSError:
        return [], f"Vulkan's loader, {_LOADER}, is not installed; it comes with a GPU's driver."
    instance, info = ctypes.c_void_p(), _InstanceInfo(_INSTANCE_INFO)
    found = []
    if not vulkan.vkCreateInstance(ctypes.byref(info), None, ctypes.byref(instance)):
        count, handles = ctypes.c_uint32(_MOST_DEVICES), (ctypes.c_void_p * _MOST_DEVICES)()
        failed = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
        for handle in handles[: 0 if failed else count.value]:
            about = _Properties()
            vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), ctypes.byref(about))
            name, driver = about.name.decode(errors="replace"), about.versions_and_ids[1]
            found.append(VulkanDevice(name, about.type == _CPU_TYPE, driver))
        vulkan.vkDestroyInstance(instance, None)
    return found, None if found else "No Vulkan driver finds a device."


def likely_gpu() -> str | None:
    """The best kind of GPU that this machine seems to have. It starts drivers: use a worker."""
    if sys.platform == "darwin" and platform.machine() == "arm64":
        return "metal"
    if shutil.which("nvidia-smi"):
        return "cuda"
    return "vulkan" if any(not device.software for device in vulkan_devices()[0]) else None


def preload_cuda() -> None:
    """Loads NVIDIA's libraries from the `cuda` extra, where the system's loader does not look."""
    if importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.pathfinder"):
        from cuda.pathfinder import load_nvidia_dynamic_lib

        for name in ("cudart", "cublas"):
            with suppress(RuntimeError):  # the backend then fails to load, and names the library
                load_nvidia_dynamic_lib(name)
