"""`rlshim migrate` on files as people have them."""

import json

import pytest

from rlshim._cli.command import main
from rlshim._cli.migrate.imports import rewritten
from rlshim._cli.migrate.leftovers import leftovers_in


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *(
            (f"from ray.rllib{module} import {name}  # why", f"from rlshim import {name}  # why")
            for module, name in [
                *((x, "MultiAgentEnv") for x in ("", ".env", ".env.multi_agent_env")),
                *((x, "PPOTrainer") for x in (".agents.ppo", ".agents.ppo.ppo")),
                *((x, "PPOConfig") for x in (".algorithms.ppo", ".algorithms.ppo.ppo")),
                *(
                    (x, "DefaultCallbacks")
                    for x in (".agents", ".agents.callbacks", ".algorithms.callbacks")
                ),
                (".agents.impala", "ImpalaTrainer"),
            ]
        ),
        (
            "from ray.rllib.callbacks.callbacks import RLlibCallback",
            "from rlshim import DefaultCallbacks as RLlibCallback",
        ),
        (
            "from ray.rllib.algorithms.dqn import DQN as Learner",
            "from rlshim import DQN as Learner",
        ),
        ("import ray.rllib.agents.ppo as ppo", "from rlshim.old import ppo"),
        (
            "from ray.rllib.agents.ppo import DEFAULT_CONFIG",
            "from rlshim.old import PPO_DEFAULT_CONFIG as DEFAULT_CONFIG",
        ),
        ("import numpy as np\nnp.product(np.int32(1))", "import numpy as np\nnp.prod(np.int32(1))"),
        ("from collections import Iterable", "from collections.abc import Iterable"),
        (
            "import collections\ncollections.Mapping",
            "import collections\nimport collections.abc\n\ncollections.abc.Mapping",
        ),
        ("import gym\nfrom gym.spaces import Dict\nDict(a=gym.make('A').action_space)",) * 2,
        ("from gym.spaces import Box, Dict", "from rlshim.spaces import Box, Dict"),
        ("from gym import spaces\nspaces.Box", "from rlshim import spaces\nspaces.Box"),
        (
            "from ray import tune, serve\ntune.run('PPO')",
            "from rlshim.old import tune\nfrom ray import serve\ntune.run('PPO')",
        ),
        (
            "import ray\nray.tune.run('PPO', config=ray.tune.choice([1]))",
            "import ray\nimport rlshim\n\nrlshim.old.tune.run('PPO', config=rlshim.old.tune.choice([1]))",
        ),
        (
            "from ray import rllib\nclass Game(rllib.MultiAgentEnv): ...",
            "from ray import rllib\nimport rlshim\n\nclass Game(rlshim.MultiAgentEnv): ...",
        ),
        (
            "def f():\n\tif x: from ray.rllib.env import BaseEnv, MultiAgentEnv",
            "def f():\n\tif x: from ray.rllib.env import BaseEnv; from rlshim import MultiAgentEnv",
        ),
        (
            "# first\nfrom ray.rllib.env import (  # all\n    MultiAgentEnv,  # ours\n    BaseEnv,  # theirs\n)",
            "# first\nfrom rlshim import (  # all\n    MultiAgentEnv,  # ours\n)\n"
            "from ray.rllib.env import (\n    BaseEnv,  # theirs\n)",
        ),
        *(
            (same, same)
            for same in (
                "from ray import tune\ntune.choice([1])",
                "from .rllib import PPO\nfrom mine.ray.rllib import PPO",
                "'from ray.rllib import MultiAgentEnv'  # from ray.rllib import MultiAgentEnv",
                "from ray.rllib.env.multi_agent_episode import MultiAgentEpisode",
                "from gym import spaces\nspaces.Graph",
            )
        ),
    ],
)
def test_imports_move_and_nothing_else_does(before, after):
    assert rewritten(before.encode()).decode() == after
    assert rewritten(after.encode()).decode() == after


def test_it_shows_a_diff_until_it_is_told_to_write(tmp_path, capsys):
    files = {
        "a game.py": "\ufeff# é\r\nfrom ray.rllib import MultiAgentEnv\r\n".encode(),
        "latin.py": "# coding: latin-1\n# é\nfrom ray.rllib import MultiAgentEnv".encode("latin-1"),
        "broken.py": b"from ray.rllib import MultiAgentEnv\nprint 'old'\n",
        "env/pyvenv.cfg": b"",
        "env/lib.py": b"from ray.rllib import MultiAgentEnv\n",
    }
    (tmp_path / "env").mkdir()
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "latin.py").chmod(0o755)

    def contents():
        return {name: (tmp_path / name).read_bytes() for name in files}

    assert main(["migrate", str(tmp_path)]) == 1 and contents() == files
    said = capsys.readouterr().out
    assert "+from rlshim import MultiAgentEnv" in said and "broken.py was left as it is" in said
    for name in ("a game.py", "latin.py"):
        files[name] = files[name].replace(b"ray.rllib", b"rlshim")
    for changed in (2, 0):
        main(["migrate", str(tmp_path), "--write", "--json"])
        assert len(json.loads(capsys.readouterr().out)["diffs"]) == changed and contents() == files
    assert (tmp_path / "latin.py").stat().st_mode & 0o777 == 0o755


def test_a_file_that_knows_nothing_of_ray_loses_pythons_old_names(tmp_path):
    (tmp_path / "tools.py").write_text("from collections import Mapping\n")
    assert main(["migrate", str(tmp_path), "--write"]) == 0
    assert (tmp_path / "tools.py").read_text() == "from collections.abc import Mapping\n"


def test_what_cannot_move_is_listed_with_its_line():
    source = b"""from ray.rllib.agents.a3c import A3CTrainer
from ray.rllib.models.tf.tf_modelv2 import TFModelV2
class Model(TFModelV2): ...
class Hooks(Base):
    def on_learn_on_batch(self): ...
tune.run("QMIX", config={"framework": "tf2", "model": {"use_attention": True, "custom_model": "m"}})
config.training(use_gae=True, model={"use_attention": False}).softmax(dim=1)
from ray.rllib.algorithms import cql, ppo
from ray.rllib.algorithms.dqn import DQNTorchPolicy
from ray.rllib.algorithms.bc import BCConfig
"""
    found = [(x.line, x.what) for x in leftovers_in(source)]
    assert found == [
        (1, "RLlib has removed A3C"),
        (3, "Model is for TensorFlow"),
        (5, "the new API stack never calls on_learn_on_batch"),
        (6, "RLlib has removed QMIX"),
        (6, "framework is 'tf2'"),
        (6, "the new API stack has no use_attention"),
        (8, "CQL stays RLlib's own, which has dropped the old calls"),
        (9, "the new API stack has no DQNTorchPolicy"),
    ]


def test_the_defaults_of_the_old_release_are_listed(tmp_path, capsys):
    assert main(["migrate", str(tmp_path), "--from", "1.13"]) == 0
    said = capsys.readouterr().out
    assert "DQN: hiddens was [256], and is []" in said and "SAC: actor_lr was 0.0003" in said
