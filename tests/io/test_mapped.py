import numpy as np
import pytest

from unfoldr.io.arrays import mapped


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("axis", range(3))
def test_windows_cover_every_part_once(tmp_path, monkeypatch, order, axis):
    monkeypatch.setattr(mapped, "_WINDOW", 100)
    values = np.arange(210).reshape(5, 6, 7) * (1 + 1j)
    array = mapped.Mapped.appended(tmp_path / "flat", values.shape, order)
    for at in range(values.shape[axis]):
        index = tuple(at if each == axis else slice(None) for each in range(3))
        array[index] = values[index]
        assert np.array_equal(array[index], values[index])
    assert np.array_equal(np.fromfile(tmp_path / "flat", "<c8"), values.ravel(order))
