"""What Siemens' conventions mean for an image, in their own files and in converted ones."""

TICK_MS = 2.5
"""The unit of the time stamps."""


def flips(three_d: bool) -> tuple[int, int, int]:
    """-1 for each of an image's x, y and z that runs against the direction in the headers.

    Siemens' samples have the opposite sign of k, so their inverse transform runs against each
    encoded direction. Converters to ISMRMRD copy both the samples and the directions unchanged.
    """
    return -1, -1, -1 if three_d else 1
