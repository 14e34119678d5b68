import threading

import pytest
import torch

from tests.simulated import head, sampled
from unfoldr import reconstruct
from unfoldr.core.parallel import side_by_side


@pytest.fixture(autouse=True)
def four_threads():
    torch.set_num_threads(4)
    yield
    assert torch.get_num_threads() == 4
    torch.set_num_threads(1)


def test_jobs_run_at_once_on_a_share_of_the_threads_and_come_back_in_order():
    meeting = threading.Barrier(2, timeout=60)

    def work(job):
        meeting.wait()
        return job, torch.get_num_threads()

    assert list(side_by_side(work, range(6), 2)) == [(job, 2) for job in range(6)]


def test_a_failure_stops_the_drawing_of_jobs():
    jobs = iter(range(100))
    with pytest.raises(ZeroDivisionError):
        list(side_by_side(lambda job: 1 / (job - 3), jobs, 2))
    assert next(jobs) < 8


def test_a_failed_export_gives_the_threads_back(tmp_path, monkeypatch):
    def export(path, planes):
        next(iter(planes.planes))
        raise OSError("full disk")

    monkeypatch.setattr("unfoldr.pipeline.stages.write.kspace_writer", lambda _: export)
    with pytest.raises(OSError, match="full") as failure:
        reconstruct(torch.stack([head(4, (32, 32))] * 8), kspace=tmp_path / "k.npy")
    assert failure.tb  # It is still held, as in a folder's list of failures.
    assert torch.get_num_threads() == 4


@pytest.mark.parametrize("method", ["auto", "residual-raki"])
def test_slices_side_by_side_equal_slices_alone(method):
    slices = [sampled(head(4, (32, 32)) * gain, accel=2, acs=12).samples for gain in (1, 2, 3)]
    alone = torch.stack([reconstruct(each, method=method) for each in slices])
    torch.testing.assert_close(
        reconstruct(torch.stack(slices), method=method), alone, atol=3e-3, rtol=0
    )
