"""Line sampling along either axis, for methods that expect it along ``ky``."""

from dataclasses import replace

from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.sampling import Sampling

_WHOLE = 0.98  # A stray sample that is exactly zero does not break a line.


def skips_rows(kspace: KSpace) -> bool:
    """Whether only whole rows are missing, so that the readout ``kx`` is fully sampled."""
    mask = kspace.mask[kspace.sampling.extent]
    measured = mask.any(1)
    return not measured.all() and bool(mask[measured].float().mean() >= _WHOLE)


def transposed(kspace: KSpace) -> KSpace:
    """The same scan with ``ky`` and ``kx`` exchanged."""
    rows, columns = kspace.sampling.extent
    return replace(
        kspace,
        samples=kspace.samples.mT,
        sampling=Sampling(kspace.mask.T, (columns, rows)),
        reference=None if kspace.reference is None else kspace.reference.mT,
    )
