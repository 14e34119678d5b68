"""Teams of two processes, which talk over the loopback interface."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

import unfoldr
from tests.tiny import SCHEMES, SMALL, options, stir, write_scans
from unfoldr.errors import UnfoldrError
from unfoldr.models.recipes import read_recipe
from unfoldr.tasks.mri import mri_job
from unfoldr.training.batches import batches
from unfoldr.training.group import ProcessGroup, launch
from unfoldr.training.loop import fit
from unfoldr.training.run import CHECKPOINT_FILE, Run

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

# Batch norm is live, which a backbone that is called twice must survive.
LONG = {
    "train.steps": 24,
    "train.validate_every": 4,
    "train.batch_norm_until": 1,
    "data.mask": "random",
    "data.accel": 2,
}
CPU = torch.device("cpu")


def one_step(scheme, scans):
    torch.manual_seed(0)
    recipe = read_recipe(f"image-{scheme}", SMALL | {"train.steps": 1, "train.clip": 0})
    job = mri_job(recipe, [scans])
    stir(job.task)
    return job


def gradients(task):
    return {name: value.grad.contiguous() for name, value in task.named_parameters()}


def teamwork(folder):
    """Each scheme's gradients, then an unbroken run, then a mistake that only one rank meets."""
    rank = ProcessGroup.current().rank
    for scheme in SCHEMES:
        job = one_step(scheme, folder / "scans")
        fit(job.task, job.data, job.recipe.train, Run(folder / f"{scheme}-run{rank}", {}))
        save_file(gradients(job.task), folder / f"{scheme}{rank}")
    unfoldr.train("image-iterative", folder / "scans", folder / "whole", overrides=SMALL | LONG)
    ProcessGroup.current().total(0)
    if rank == 1:
        raise UnfoldrError("Bad slice.", "Mend it.")
    ProcessGroup.current().total(0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    write_scans(folder / "scans", (4, (32, 16), 3), (4, (32, 24), 1), (4, (40, 16), 2))
    with pytest.raises(UnfoldrError, match="Bad slice"):
        launch(partial(teamwork, folder), 2)
    return folder


def test_two_processes_give_the_gradients_of_one_and_only_the_first_writes(folder):
    for scheme in SCHEMES:
        job = one_step(scheme, folder / "scans")
        job.task.model.scheme.training = True  # Random bootstrap masks, but frozen batch norm.
        for rank in (0, 1):
            [batch] = batches(job.data, 0, range(1), ProcessGroup(rank, 2, CPU))
            (job.task(*batch) / 2).backward()
        for rank in (0, 1):
            torch.testing.assert_close(load_file(folder / f"{scheme}{rank}"), gradients(job.task))
            assert (folder / f"{scheme}-run{rank}").exists() == (rank == 0)


def test_killing_a_rank_ends_the_run_and_torchrun_resumes_it(folder, refused):
    run = folder / "broken"
    arguments = ["train", "image-iterative", "--data", folder / "scans", "-o", run, "--workers", 2]
    arguments += options(**LONG)

    def kill():
        deadline = time.monotonic() + 300
        while not (run / CHECKPOINT_FILE).exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        os.kill(max(child.pid for child in multiprocessing.active_children()), signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()
    assert "--resume" in refused(*arguments, "--devices", 2)
    assert not multiprocessing.active_children()
    assert 0 < len(Run(run, {}).history().losses) < 24

    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, *torchrun.split(), "-m", "unfoldr", *map(str, arguments), "--resume"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run(
        command, env=os.environ | loopback, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Step 24") == 1
    ends = [load_file(path / CHECKPOINT_FILE) for path in (run, folder / "whole")]
    torch.testing.assert_close(*ends, rtol=0, atol=0)


def test_two_ranks_with_two_workers_never_draw_the_same_mask(tmp_path):
    scans = write_scans(tmp_path, (2, (96, 8), 3), (2, (96, 8), 1), (2, (96, 8), 2))
    fields = SMALL | {"data.mask": "random", "data.vary": False}
    data = mri_job(read_recipe("image-standard", fields), [scans]).data
    teams = [ProcessGroup(rank, 2, CPU) for rank in (0, 1)]
    masks = [batch[2] for team in teams for batch in batches(data, 0, range(8), team, workers=2)]
    assert len({mask.numpy().tobytes() for mask in masks}) == 16
