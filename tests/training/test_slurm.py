"""Tasks that srun started, on this machine's loopback interface."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch

from tests.tiny import options, write_scans
from unfoldr.core.launchers import slurm_step
from unfoldr.training import group

JOB = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_PROCID": "0"}
STEP = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "localhost"}
# One training, and then a sweep in which each task has a folder of its own.
SCRIPT = """
import os, sys
from unfoldr.cli.main import main
sys.exit(main([*sys.argv[1:], "run"]) or main([*sys.argv[1:], os.environ["SLURM_PROCID"]]))
"""


@pytest.mark.parametrize(
    ("variables", "host"),
    [
        ({}, None),  # The batch script itself.
        (STEP | {"SLURM_STEP_NUM_TASKS": "1"}, None),
        (STEP, "127.0.0.1"),
        (STEP | {"SLURM_STEP_NODELIST": "gpu[07-09,12],big3"}, "gpu07"),
        (STEP | {"SLURM_STEP_NODELIST": "big3,r[1,2]n[3-4]"}, "big3"),
        ({"MASTER_ADDR": "head"}, "head"),
    ],
)
def test_the_tasks_meet_at_their_first_node(monkeypatch, variables, host):
    monkeypatch.setattr(os, "environ", JOB | variables)
    assert getattr(slurm_step(), "host", None) == host


def test_two_tasks_train_one_model_unless_their_folders_differ(tmp_path):
    write_scans(tmp_path / "scans", (2, (32, 16), 2), (2, (32, 16), 2))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = {"MASTER_PORT": str(server.getsockname()[1])}
    arguments = ["train", "image-standard", "--data", "scans", *options(), "--steps", 2, "-o"]
    with ExitStack() as stack:
        tasks = []
        for rank in "01":
            task = subprocess.Popen(
                [sys.executable, "-c", SCRIPT, *map(str, arguments)],
                env=os.environ | JOB | STEP | port | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
                cwd=tmp_path,
                stderr=subprocess.PIPE,
                text=True,
            )
            tasks.append(stack.enter_context(task))
            stack.callback(task.kill)
        logs = [task.communicate(timeout=300)[1] for task in tasks]
    assert [task.returncode for task in tasks] == [0, 0], logs
    assert [log.count("Done.") for log in logs] == [2, 1]
    shared, *alone = ((tmp_path / run / "model.safetensors").read_bytes() for run in ("run", *"01"))
    assert len(shared) == len(alone[1])
    assert shared not in alone


def test_windows_gets_neither_nccl_nor_an_interfaces_name(monkeypatch):
    backends = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda b, **_: backends.append(b))
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    group._keep_to_loopback()
    with group.membership(0):
        assert (backends, os.environ) == (["gloo"], {})
