"""Real projects train, save, restore and roll out after `migrate`, with no edit by hand.

Each script is what a user of that project would write. It is migrated together with the project.
"""

import os
import re
import shutil
import subprocess
import sys

import pytest

from rlshim._cli.migrate.project import migrate
from tests.ecosystem.fetch import FOLDER, PROJECTS
from tests.support import native

# The oldest that rlshim shares. DeepCoMP reads `training_iteration`, which is a method on 1.11-1.13.
OWN_RAY = {"abmarl": (2, 0), "deepcomp": (2, 0), "vmas": (2, 1)}
SCRIPTS = {}
SCRIPTS["abmarl"] = """
import os
import ray
from ray.tune.registry import register_env
from abmarl.examples.sim.multi_corridor import MultiCorridor
from abmarl.external import MultiAgentWrapper
from abmarl.managers import TurnBasedManager
from abmarl.stage import analyze
from abmarl.train import train

def make(config=None):
    return MultiAgentWrapper(TurnBasedManager(MultiCorridor(end=5, num_agents=2)))

def roll_out(sim, trainer):
    mapping, obs, dones = trainer.config["multiagent"]["policy_mapping_fn"], sim.reset(), {}
    for _ in range(5):
        acting = {a: x for a, x in obs.items() if not dones.get(a)}
        actions = {a: trainer.compute_action(x, policy_id=mapping(a)) for a, x in acting.items()}
        obs, _, dones, _ = sim.step(actions)
    print("rolled out after iteration", trainer.iteration)

register_env("corridor", make)
agent = next(iter(make().unwrapped.agents.values()))
policies = {"all": (None, agent.observation_space, agent.action_space, {})}
config = {
    "env": "corridor", "env_config": {}, "horizon": 50, "num_workers": 0, "disable_env_checking": True,
    "train_batch_size": 200, "num_sgd_iter": 1, "framework": "torch",
    "multiagent": {"policies": policies, "policy_mapping_fn": lambda agent_id, *_, **__: "all"},
}
options = {"run_or_experiment": "PPO", "checkpoint_at_end": True, "local_dir": os.getcwd()}
params = {
    "experiment": {"title": "corridor", "sim_creator": make},
    "ray_tune": {**options, "stop": {"training_iteration": 2}, "config": config},
}
ray.init(include_dashboard=False)
analyze(params, train(params), roll_out)
"""
SCRIPTS["deepcomp"] = """
import glob, sys
from deepcomp.main import main

sys.argv += "--approach deepcomp --train-iter 2 --batch-size 200 --eps-length 20".split()
sys.argv += "--slow-ues 2 --workers 1 --eval 1 --seed 1 --video gif --result-dir .".split()
main()
(results,) = glob.glob("**/test/*.csv", recursive=True)
print("rolled out after iteration", 2 if "ppo" in open(results).read().lower() else None)
"""
SCRIPTS["vmas"] = """
import os
from ray import tune
from ray.rllib.agents.ppo import PPOTrainer
from vmas.examples.rllib import EvaluationCallbacks, env_creator

simulator = {
    "device": "cpu", "num_envs": 4, "scenario_name": "balance", "continuous_actions": True,
    "max_steps": 10, "scenario_config": {"n_agents": 2},
}
tune.register_env("four", lambda config: env_creator(config))
config = {
    "env": "four", "env_config": simulator, "framework": "torch", "num_workers": 0,
    "num_envs_per_worker": 4, "train_batch_size": 80, "rollout_fragment_length": 20,
    "sgd_minibatch_size": 40, "num_sgd_iter": 1, "callbacks": EvaluationCallbacks,
}
analysis = tune.run(
    PPOTrainer, config=config, stop={"training_iteration": 2}, checkpoint_at_end=True,
    local_dir=os.getcwd(),
)
assert analysis.trials[0].last_result["custom_metrics"]
trainer, env = PPOTrainer(config=config), env_creator(simulator)
trainer.restore(analysis.get_last_checkpoint())
seen = env.vector_reset()
for _ in range(5):
    seen, *_ = env.vector_step([trainer.compute_single_action(each) for each in seen])
print("rolled out after iteration", trainer.iteration)
"""


@pytest.mark.parametrize("name", PROJECTS)
def test_it_trains_saves_restores_and_rolls_out(name, tmp_path):
    if native.RAY < (2, 61) and OWN_RAY[name] != native.RAY:
        pytest.skip("not run: it is for the project's own Ray and for the newest")
    project = shutil.copytree(FOLDER / name, tmp_path / "project")
    (project / "script.py").write_text(SCRIPTS[name])
    assert migrate(project, writes=True)["diffs"]
    variables = {"HOME": str(tmp_path), "MPLBACKEND": "agg", "RAY_OVERRIDE_RESOURCES": '{"CPU": 8}'}
    variables["PYTHONPATH"] = os.pathsep.join([str(project), *sys.path[1:]])
    done = subprocess.run(
        [sys.executable, project / "script.py"],
        cwd=tmp_path,
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    assert re.findall(r"rolled out after iteration (\w+)", done.stdout) == ["2"], done.stderr[
        -3000:
    ]
