"""Where the default method's time goes on one core, and its share of that core's peak rate.

python -m benchmarks.peak

The peak is that of a large float32 matrix product. Work is counted in real operations: by torch's
formulas for convolutions and products, and as 5 n log₂ n for a transform. The rest counts as none.
"""

import cProfile
import math
import pstats
import timeit
from collections import Counter
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from benchmarks.cases import Case
from unfoldr import choose
from unfoldr.report.tables import text_table

# Each stage, as the end of its file's name and its function.
_STAGES = {
    "Denoiser": ("denoiser.py", "forward"),
    "Conjugate gradients": ("cg.py", "conjugate_gradients"),
    "Coil maps": ("espirit.py", "eigenmaps"),
    "Guide": ("guide.py", "advise"),
    "Noise and whitening": ("conditioning.py", "whiten"),
}


class _Counter(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.work = Counter[str]()

    def __torch_dispatch__(self, function: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        result = function(*given, **(named or {}))
        if formula := flop_registry.get(function.overloadpacket):
            count = formula(*given, **(named or {}), out_val=result)
            kind = "convolutions" if "conv" in str(function) else "products"
            self.work[kind] += count * (4 if result.is_complex() else 1)
        elif function.overloadpacket is torch.ops.aten._fft_c2c:
            length = math.prod(result.shape[dim] for dim in given[1])
            self.work["transforms"] += round(5 * result.numel() * math.log2(length))
        return result


def main() -> None:
    torch.set_num_threads(1)
    matrix = torch.randn(2048, 2048)
    peak = 2 * 2048**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5)) / 1e9
    method, kspace = choose(), Case("head8", "line4").kspace
    with _Counter() as counter:
        method(kspace)
    seconds = min(timeit.repeat(lambda: method(kspace), number=1, repeat=3))
    with cProfile.Profile() as profile:
        method(kspace)
    stats = pstats.Stats(profile)
    shares = {
        stage: max(
            times[3] / stats.total_tt
            for (file, _, name), times in stats.stats.items()
            if file.endswith(place[0]) and name == place[1]
        )
        for stage, place in _STAGES.items()
    }
    shares["The rest"] = 1 - sum(shares.values())
    print(text_table(["Stage", "Share of the time"], [[s, f"{v:.0%}"] for s, v in shares.items()]))
    print(", ".join(f"{kind} {count / 1e9:.1f} GFLOP" for kind, count in counter.work.items()))
    rate = counter.work.total() / seconds / 1e9
    print(f"{seconds:.2f} s: {rate:.0f} GFLOP/s, or {rate / peak:.0%} of a peak of {peak:.0f}")


if __name__ == "__main__":
    main()
