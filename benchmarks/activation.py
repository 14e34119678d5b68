"""How much of a small activation ``auto`` keeps in an interleaved series, and at what noise.

python -m benchmarks.activation

head8's real coil images, at 96×96, stand still for 24 frames. A disc 5 pixels wide is 2% brighter
in every other block of 6. The noise is 2% of that tissue, and the same with and without the change.
"""

import numpy as np

from benchmarks.common import DATA, print_with_mean
from unfoldr import reconstruct
from unfoldr.core.fourier import fft, ifft, resize

_SIDE, _FRAMES, _SIZE = 96, 24, 0.02


def main() -> None:
    images = ifft(resize(np.load(DATA / "scans" / "head8.npy"), (_SIDE, _SIDE)))
    line, frame = np.arange(_SIDE), np.arange(_FRAMES)
    disc, active = np.hypot(line[:, None] - 38, line - 58) <= 2.5, frame // 6 % 2 == 1
    level = np.linalg.norm(images, axis=0)[disc].mean()
    parts = np.random.default_rng(0).normal(size=(_FRAMES, *images.shape, 2))
    noise = _SIZE * level * parts @ [1, 1j] / 2**0.5
    change, rows = _SIZE * disc * active[:, None, None, None], {}
    for rate in (2, 4, 6):
        mask = ((line - frame[:, None]) % rate == 0) | (abs(line + 0.5 - _SIDE // 2) < 2)
        on, off = (
            reconstruct((fft(each) + noise) * mask[:, None, :, None], axes="time,coil,ky,kx")
            for each in (images * (1 + change), images)
        )
        kept = (on - off)[:, disc].mean(1) / (_SIZE * level)
        steadiness = (off.mean(0) / off.std(0))[40:60, 40:60].mean()
        rows[f"{rate}×"] = [kept[active].mean() - kept[~active].mean(), steadiness]
    print_with_mean(["Rate", "Share kept", "Temporal SNR"], rows)


if __name__ == "__main__":
    main()
