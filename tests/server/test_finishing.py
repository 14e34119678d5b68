"""A client may ask for ``--denoise`` and ``--sharpen``."""

import numpy as np
from ismrmrd.serialization import ConfigText

from tests.server.scans import SIDE, scan_file, served
from unfoldr import reconstruct


def test_a_denoised_and_sharpened_image_is_that_of_recon_with_the_same_view(address, tmp_path):
    path = scan_file(tmp_path / "scan.h5", [(range(SIDE), {})])
    (plain,) = served(address, path)
    (image,) = served(address, path, "auto", ConfigText('{"denoise": true, "sharpen": true}'))
    wanted = reconstruct(path, denoise=True, sharpen=True).pixels
    np.testing.assert_allclose(image.data[0, 0], wanted, atol=1e-4 * wanted.max())
    assert list(image.matrix_size) == [2 * SIDE, 2 * SIDE, 1]
    assert list(image.field_of_view) == list(plain.field_of_view)
