import numpy as np
import pytest

from unfoldr.io import digest


@pytest.mark.parametrize("place", [0, 500, 990])
def test_a_file_larger_than_its_share_is_sampled_from_end_to_end(tmp_path, monkeypatch, place):
    monkeypatch.setattr(digest, "_BLOCK", 4)
    monkeypatch.setattr(digest, "_BLOCKS_IN_ALL", 100)
    values = np.zeros(1000, np.uint8)
    values.tofile(tmp_path / "a"), values.tofile(tmp_path / "copy")
    values[place : place + 10] = 1
    values.tofile(tmp_path / "b")
    a, copy, b = (digest.content_digest([tmp_path / name]) for name in ("a", "copy", "b"))
    assert a == copy != b
