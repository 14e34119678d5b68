"""Repair: find the receiver's faults, mend them and say so."""

from functools import partial, reduce
from operator import or_

from unfoldr.mri.corrections.channels import ChannelFaults
from unfoldr.mri.corrections.spikes import find_spikes, without_spikes
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.pipeline.method import Method

_PLANES = 3


class Repairs:
    """Spikes are mended as the planes are read, and noisy channels in the results.

    Attributes:
        scan: The scan to solve. Unless repairs are `wanted`, it is the given one.
        channels: Their faults, with those that earlier parts of the same scan have shown.
    """

    def __init__(
        self, scan: Scan, wanted: bool = True, channels: ChannelFaults | None = None
    ) -> None:
        self._spikes: dict[tuple[int, ...], int] = {}
        # A bound method would make a cycle, which keeps the samples until the collector runs.
        self.scan = scan.mapped(partial(_without_spikes, self._spikes)) if wanted else scan
        self.channels = self._judged(channels or ChannelFaults()) if wanted else ChannelFaults()

    def around(self, method: Method) -> Method:
        """`method`, with the noisy channels of its results mended."""
        if not self.channels.noisy:  # A last step would read a long series a second time.
            return method
        return method.then(self.channels.mended)

    def notes(self) -> tuple[str, ...]:
        """What has been found so far."""
        channels, notes = self.channels, []
        if counts := list(self._spikes.values()):
            notes.append(
                f"Spikes were mended in {len(counts)} of {len(self.scan)} planes, in up to "
                f"{max(counts)} samples each."
            )
        notes += [f"Channel {at}, counted from 0, is dead." for at in channels.dead]
        notes += [
            f"Channel {at}, counted from 0, has {channels.excess[at]:.0f} times the noise of the "
            "others, and was mended from them."
            for at in channels.noisy
        ]
        return tuple(notes)

    def _judged(self, known: ChannelFaults) -> ChannelFaults:
        """A few planes can clear the channels, but only all of them can show one to be faulty."""
        if not known.excess:
            known = reduce(or_, map(ChannelFaults.of, self.scan.survey(_PLANES)))
            if len(self.scan) <= _PLANES:
                return known
        if known.noisy or known.dead:
            return reduce(or_, map(ChannelFaults.of, self.scan), known)
        return known


def _without_spikes(
    counts: dict[tuple[int, ...], int], kspace: KSpace, position: Position
) -> KSpace:
    if not (spikes := find_spikes(kspace)).any():
        return kspace
    counts[tuple(position.values())] = int(spikes.sum())
    return without_spikes(kspace, spikes)
