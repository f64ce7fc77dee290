"""Makes a large card stand in for a laptop's, by holding the rest of its memory."""

from typing import Any

from rmtui.kernels.devices import Device

GB = 10**9
SMALL_CARD = 8 * GB


class Holder:
    """Takes a card's memory through torch, with plain allocations. It lives in a worker."""

    def __init__(self, device: Device) -> None:
        import torch

        self._torch, self._device, self._blocks = torch, device, list[Any]()

    def can_hold(self) -> bool:
        return self._device.make == "discrete" and bool(self._torch.cuda.is_available())

    def leave(self, size: float) -> None:
        if not self.can_hold():
            return
        cuda = self._torch.cuda
        cuda.set_device(self._device.index if self._device.kind == "cuda" else 0)
        if cuda.mem_get_info()[0] < size:
            self._blocks.clear()
            cuda.empty_cache()
        if (excess := cuda.mem_get_info()[0] - int(size)) > 2**25:
            self._blocks.append(self._torch.empty(excess, dtype=self._torch.uint8, device="cuda"))
