"""What needs CUDA."""

import os
import subprocess
import sys

import pytest
import torch

import rlshim
from rlshim import Actor, metrics
from tests.support import configs
from tests.support.configs import built, tiny
from tests.support.tasks import Masked, Plain

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="not run: there is no CUDA device"),
    pytest.mark.usefixtures("local_ray"),
]
ON_THE_CPU = """
import sys, rlshim, torch
from tests.support.tasks import Masked
assert not torch.cuda.is_available()
policy = rlshim.from_checkpoint(sys.argv[1], "shared_policy")
print(rlshim.Actor(policy).act(Masked({}).reset(seed=0)[0]["a"]))
"""


@pytest.mark.parametrize("network", [None, Plain])
@pytest.mark.parametrize(
    "spelling", ["num_gpus", "num_gpus_per_learner", "num_gpus_per_learner_worker"]
)
def test_it_learns_and_acts_on_the_gpu_and_opens_on_a_cpu(spelling, network, stack, tmp_path):
    seen = Masked({}).reset(seed=0)[0]["a"]
    with built(tiny(Masked, stack, network=network, **{spelling: 1})) as algo:
        assert metrics(algo.train()).losses
        assert all(
            each.is_cuda for each in configs.network(algo, stack, "shared_policy").parameters()
        )
        action, path = Actor(algo).act(seen), rlshim.save(algo, tmp_path)
    assert seen["action_mask"][action]
    assert (
        Actor.load(rlshim.export_weights(path, tmp_path / "w"), network=network).act(seen) == action
    )
    hidden = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    assert (
        subprocess.check_output([sys.executable, "-c", ON_THE_CPU, path], env=hidden).split()[-1]
        == b"%d" % action
    )
