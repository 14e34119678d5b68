from dataclasses import replace

import pytest
import torch

import unfoldr
from unfoldr.tasks.job import make_job


class OneExample:
    """The first held-out example of some data, to train and to validate on."""

    def __init__(self, data):
        self.example = next(iter(data.validation()))

    def batch(self, index, rng):
        return self.example

    def validation(self):
        return [self.example]


@pytest.fixture
def learned(monkeypatch):
    """Train on one example, which takes few steps, and return by how much its loss fell.

    The losses are those of the network before training, and of the model that the run stored.
    """

    def call(recipe, data, run, overrides):
        made = []

        def on_one_example(*arguments):
            job = make_job(*arguments)
            job = replace(job, data=OneExample(job.data))
            made.extend((job, loss(job)))
            return job

        with monkeypatch.context() as patch:
            patch.setattr("unfoldr.pipeline.train.make_job", on_one_example)
            unfoldr.train(recipe, data, run, overrides=overrides)
        job, before = made
        job.task.model.load_state_dict(unfoldr.load_model(run).network.state_dict())
        return before - loss(job)

    return call


@torch.no_grad()
def loss(job):
    return job.task.eval()(*job.data.example).item()
