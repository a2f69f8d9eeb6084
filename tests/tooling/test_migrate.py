"""`rlshim migrate` on files as people have them."""

import json
import os

import pytest

from rlshim._cli.command import main
from rlshim._cli.migrate.imports import rewritten
from rlshim._cli.migrate.leftovers import leftovers_in
from rlshim._releases.table import NEWEST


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
        ("import numpy as np\nnp.zeros(1, np.object)", "import numpy as np\nnp.zeros(1, object)"),
        (
            "import numpy as np\ndef f(int): np.int(int)",
            "import numpy as np\nimport builtins\n\ndef f(int): builtins.int(int)",
        ),
        ("from gym.spaces import Dict\nDict(speed=1, angle=2)",) * 2,
        *(
            (f"from {module} import {name}", f"from rlshim.old.{module} import {name}")
            for module, name in [
                ("ray.rllib.utils.torch_ops", "FLOAT_MIN"),
                ("ray.rllib.agents.ppo.ppo_torch_policy", "PPOTorchPolicy"),
                ("ray.tune.integration.wandb", "WandbLoggerCallback"),
                ("ray.tune.suggest", "ConcurrencyLimiter"),
            ]
        ),
        (
            "from ray.rllib.utils import torch_ops\ntorch_ops.FLOAT_MIN",
            "import rlshim.old.ray.rllib.utils.torch_ops as torch_ops\ntorch_ops.FLOAT_MIN",
        ),
        (
            "import ray\nray.tune.result.DEFAULT_RESULTS_DIR",
            "import ray\nimport rlshim\n\nrlshim.old.DEFAULT_RESULTS_DIR",
        ),
        (
            "from ray.rllib import Policy\nPolicy.from_checkpoint(x)",
            "from ray.rllib import Policy\nimport rlshim\n\nrlshim.old.policy_from_checkpoint(x)",
        ),
        ("_, batch = original_batches[other]", "_, batch = original_batches[other][-2:]"),
        (
            "import ray\nray.init(local_mode=debug); ray.init()",
            "import ray\nimport rlshim\n\nrlshim.old.init(local_mode=debug); ray.init()",
        ),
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
import ray.tune as t; logs = t.logger; logs.DEFAULT_LOGGERS
from ray.rllib.execution.rollout_ops import ParallelRollouts
def build_trainer(): return build_trainer(), algo.get_policy().get_exploration_info()
"""
    found = [(x.line, x.what) for x in leftovers_in(source)]
    assert [x.line for x in leftovers_in(source) if x.is_note] == [5, 6]
    assert "num_epochs=1" in leftovers_in(source)[0].route
    assert found == [
        (1, "RLlib has removed A3C"),
        (3, "Model is for TensorFlow"),
        (5, "the new API stack never calls on_learn_on_batch"),
        (6, "RLlib has removed QMIX"),
        (6, "framework is 'tf2'"),
        (6, "the new API stack has no use_attention"),
        (8, "CQL stays RLlib's own, which has dropped the old calls"),
        (11, f"Ray {NEWEST.name} has no ray.tune.logger.DEFAULT_LOGGERS"),
        (12, f"Ray {NEWEST.name} has no ray.rllib.execution.rollout_ops.ParallelRollouts"),
        (13, "rlshim does not serve get_exploration_info"),
    ]


def test_the_defaults_of_the_old_release_are_listed(tmp_path, capsys):
    assert main(["migrate", str(tmp_path), "--from", "1.13"]) == 0
    said = capsys.readouterr().out
    assert "DQN: hiddens was [256], and is []" in said and "SAC: actor_lr was 0.0003" in said


def test_a_notebook_keeps_all_but_its_imports(tmp_path, capsys):
    def notebook(*sources):
        cells = [{"cell_type": "code", "outputs": ["é"], "source": x} for x in sources]
        return {"cells": [{"cell_type": "markdown", "source": ["import ray"]}, *cells]}

    same = ["%%bash\n", "pip install ray"], ["!pip list\n", "import ray\n", "%matplotlib inline"]
    last = ["x = !ls\n", "ray.rllib.agents.a3c.A3CTrainer"]
    file = tmp_path / "train.ipynb"
    file.write_text(json.dumps(notebook(*same, ["%%time\n", "ray.rllib.MultiAgentEnv"], last)))
    assert main(["migrate", str(tmp_path), "--write"]) == 1
    moved = ["%%time\n", "import rlshim\n", "\n", "rlshim.MultiAgentEnv"]
    assert json.loads(file.read_bytes()) == notebook(*same, moved, last)
    assert "train.ipynb:cell 5:2: RLlib has removed A3C" in capsys.readouterr().out


def test_a_file_that_fails_stops_no_other_and_each_stays_the_same_file(tmp_path):
    line = "from ray.rllib import MultiAgentEnv\n"
    chain = "".join(f"elif move == {n}: pass\n" for n in range(400))
    (tmp_path / "a.py").write_text(f"{line}if move: pass\n{chain}")
    (tmp_path / "b.ipynb").write_text("{}")
    (tmp_path / "c.py").write_text(line)
    before = os.stat(tmp_path / "c.py")
    assert main(["migrate", str(tmp_path), "--write"]) == 1
    assert "rlshim" in (tmp_path / "c.py").read_text()
    assert os.path.samestat(before, os.stat(tmp_path / "c.py"))
    assert sorted(os.listdir(tmp_path)) == ["a.py", "b.ipynb", "c.py"]


@pytest.mark.parametrize("use", ["AlgorithmConfig()", "class Mine(AlgorithmConfig): pass"])
def test_an_algorithm_of_ones_own_keeps_rllibs_configs(use, tmp_path):
    configs = (
        "from ray.rllib.algorithms.algorithm_config import AlgorithmConfig\n"
        f"from ray.rllib.algorithms.ppo import PPOConfig\n{use}\n"
    )
    (tmp_path / "own.py").write_text(f"from ray.rllib import MultiAgentEnv\n{configs}")
    main(["migrate", str(tmp_path), "--write"])
    assert (tmp_path / "own.py").read_text() == f"from rlshim import MultiAgentEnv\n{configs}"


@pytest.mark.parametrize(("choice", "is_kept"), [("", True), (".api_stack('new')", False)])
def test_a_module_for_the_hybrid_stack_keeps_rllibs_configs_and_tune(choice, is_kept):
    source = (
        "from ray import tune\n"
        "from ray.rllib.algorithms import ppo\n"
        "from ray.rllib.core.rl_module.rl_module import SingleAgentRLModuleSpec\n"
        "spec = SingleAgentRLModuleSpec(module_class=Mine)\n"
        f"config = ppo.PPOConfig(){choice}.rl_module(rl_module_spec=spec)\n"
        "tune.Tuner('PPO', param_space=config).fit()\n"
    ).encode()
    after = rewritten(source)
    assert (after.splitlines()[:2] == source.splitlines()[:2]) == is_kept
    assert any("hybrid stack" in each.what for each in leftovers_in(after)) == is_kept
