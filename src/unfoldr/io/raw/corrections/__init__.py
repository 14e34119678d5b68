"""Corrections, each of which takes `Readouts` and gives `Readouts`, for files and streams alike.

A correction edits a copy of the table, changes samples lazily with `Readouts.mapped`, tells the
user with `Readouts.noted`, or refuses the scan. It gives back a scan that it is not meant for.
"""

from collections.abc import Callable

from unfoldr.io.raw.corrections.averages import note_averages, undo_drift
from unfoldr.io.raw.corrections.frames import share_views, time_frames
from unfoldr.io.raw.corrections.lengths import check_fit, join_segments, remove_oversampling
from unfoldr.io.raw.corrections.pairing import follow_sequence
from unfoldr.io.raw.corrections.phases import move_off_centre, turn_reversed, undo_chopping
from unfoldr.io.raw.corrections.ramps import resample_ramps
from unfoldr.io.raw.corrections.reconciliation import reconcile
from unfoldr.io.raw.corrections.screening import screen
from unfoldr.io.raw.corrections.timing import time_samples
from unfoldr.io.raw.corrections.trains import describe_train, remove_ghosts, separate_volumes
from unfoldr.io.raw.readouts import Readouts

CORRECTIONS: tuple[Callable[[Readouts], Readouts], ...] = (
    undo_chopping,
    follow_sequence,
    screen,  # From here, the roles are true, and all lines that have one have the same coils.
    resample_ramps,
    reconcile,  # From here, the encodings and the lines' centres are true.
    join_segments,
    turn_reversed,  # From here, Cartesian samples run from -kx to +kx.
    check_fit,
    move_off_centre,
    separate_volumes,
    remove_ghosts,
    time_frames,
    describe_train,
    time_samples,
    note_averages,
    share_views,
    undo_drift,
    remove_oversampling,
)
