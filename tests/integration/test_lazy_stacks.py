"""What is loaded, and when. Each test has a process of its own."""

import re
import subprocess
import sys

import pytest

from tests.support.configs import need

TRAIN = """
import rlshim
from tests.support.configs import built, tiny
from tests.support.envs import Pair
from rlshim._check.training import local_cluster
with local_cluster(), built({config}) as algo:
    assert rlshim.metrics(algo.train()).losses
"""


def loaded_by(code):
    code += "\nimport sys; print('LOADED', *(x for x, module in sys.modules.items() if module))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return re.search("LOADED (.*)", done.stdout)[1].split()


def test_the_import_alone_loads_no_stack_checkpoint_model_or_dataset():
    loaded = loaded_by("from rlshim import MultiAgentEnv")
    heavy = (
        r"rlshim\._(stacks\.(old|new)|checkpoints|files|weights|models|datasets|recording|build)"
    )
    assert "rlshim._env.base" in loaded
    assert [name for name in loaded if re.match(heavy, name)] == []


@pytest.mark.boundary
def test_the_old_stack_trains_without_the_new_one():
    loaded = loaded_by(TRAIN.format(config="tiny(Pair, 'old')"))
    assert [name for name in loaded if name.startswith("rlshim._stacks.new")] == []


@pytest.mark.boundary
def test_the_new_stack_trains_on_a_ray_whose_old_stack_is_gone():
    need("PPO", "new")
    # What RLlib's own new stack takes from the old one is imported first.
    without_old_stack = """
import sys
import ray.rllib.algorithms.ppo.ppo_catalog, ray.rllib.core.models.torch.encoder
import ray.rllib.env.multi_agent_env_runner, ray.rllib.env.single_agent_env_runner
from rlshim._releases.profile import Profile
Profile.old_stack = False
old = "evaluation.metrics evaluation.rollout_worker evaluation.env_runner_v2 models.modelv2 models.utils"
sys.modules.update(dict.fromkeys(f"ray.rllib.{name}" for name in old.split()))
import rlshim
assert not rlshim.supports("PPO", "old") and not rlshim.supports("old_stack")
"""
    loaded = loaded_by(without_old_stack + TRAIN.format(config="tiny(Pair, 'new')"))
    assert [name for name in loaded if name.startswith("rlshim._stacks.old")] == []
