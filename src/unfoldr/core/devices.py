"""Where tensors are computed, and in which precision."""

import math
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from unfoldr.core.launchers import has_peers, local_rank
from unfoldr.errors import UnfoldrError

Device = str | torch.device

_HARMLESS = 0.05


def pick_device(name: Device | None = None) -> torch.device:
    """The named device if this machine has it. By default CUDA where present, or else the CPU.

    Processes that torchrun or Slurm started on one node take its GPUs in turn.
    """
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.mps.device_count()}
    text = str(name or ("cuda" if counts["cuda"] else "cpu")).lower()
    if text == "cuda" and counts["cuda"] and has_peers():
        text = f"cuda:{local_rank() % counts['cuda']}"
    kind, colon, index = text.partition(":")
    if (colon and not index.isdecimal()) or int(index or 0) >= counts.get(kind, 0):
        gpus = [f"{kind}:{at}" for kind in ("cuda", "mps") for at in range(counts[kind])]
        raise UnfoldrError(
            f"This machine has no device {text!r}.", f"Use one of: {', '.join(['cpu', *gpus])}."
        )
    return torch.device(text)


def for_linalg(values: Tensor) -> Tensor:
    """`values` on a device with double precision and complex decompositions. MPS has neither."""
    return values.cpu() if values.device.type == "mps" else values


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16. Emulating it is slower than float32.

    Set ``UNFOLDR_PRECISION`` to ``float32`` or ``bfloat16`` to overrule the answer.
    """
    if precision := os.environ.get("UNFOLDR_PRECISION", "").lower():
        if precision not in ("float32", "bfloat16"):
            raise UnfoldrError(f"UNFOLDR_PRECISION is {precision}.", "Use float32 or bfloat16.")
        return precision == "bfloat16"
    if device.type != "cpu":
        return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class Precision:
    """The policy of every network: bfloat16 where its rounding is under 5% of the error left.

    Rounding noise of a tenth of the error would cost 0.043 dB. Half as much is allowed, as some
    slices have a smaller error than usual.

    Args:
        probe: Gives what the network adds to a small part of its input.

    Attributes:
        change: The RMS of that.
    """

    def __init__(self, device: torch.device, probe: Callable[[], Tensor] | None) -> None:
        self._kind, self._rounding, self.change = device.type, math.inf, 0.0
        if torch.is_autocast_enabled(device.type):  # The caller has chosen, as training does.
            self._rounding = 0.0
        elif probe and has_bfloat16(device):
            with torch.no_grad():
                exact = probe()
                with torch.autocast(device.type, torch.bfloat16):
                    self._rounding, self.change = _rms(probe() - exact), _rms(exact)

    def leaving(self, error: float) -> AbstractContextManager[object]:
        """The context for a call whose result is expected to be off by this RMS `error`."""
        harmless = self._rounding < _HARMLESS * error
        return torch.autocast(self._kind, torch.bfloat16) if harmless else nullcontext()


def _rms(values: Tensor) -> float:
    return float(values.abs().square().mean().sqrt())
