"""Trains on a cluster of two nodes: `python two_nodes.py FOLDER`. It prints what it found as JSON.

The env's module is in FOLDER, where only this process looks. Runners need the second node.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import rlshim
from rlshim.errors import UnsupportedError

GAME = """
import rlshim
class Game(rlshim.Env):
    observation_space = action_space = rlshim.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 0, 1.0, True, False, {}
"""


def main(folder):
    (folder / "code" / "game").mkdir(parents=True)
    (folder / "code" / "game" / "__init__.py").write_text(GAME)
    sys.path.append(str(folder / "code"))
    import game

    sys.path.pop()
    small = {"num_cpus": 1, "object_store_memory": 10**8}
    cluster = Cluster(initialize_head=True, head_node_args={**small, "include_dashboard": False})
    ray.init(address=cluster.address, runtime_env={"py_modules": [game]}, log_to_driver=False)
    # Only now, or this process may attach itself to the node that is to go.
    node = cluster.add_node(**small, resources={"simulator": 1})
    config = (
        rlshim.PPOConfig().environment(game.Game).rl_module(model_config={"fcnet_hiddens": [8]})
    )
    config.env_runners(num_env_runners=1, custom_resources_per_env_runner={"simulator": 1})
    config.training(train_batch_size=20, minibatch_size=20, num_epochs=1)
    config.fault_tolerance(restart_failed_env_runners=True, delay_between_env_runner_restarts_s=0)
    found = {"counts": []}
    try:
        algo = config.build_algo()

        def train_once():
            """Iterations may pass with no batch while the runner comes back."""
            figures = next(
                m for m in (rlshim.metrics(algo.train()) for _ in range(60)) if m.episodes_this_iter
            )
            found["counts"].append([figures.env_steps_lifetime, figures.episodes_this_iter])

        train_once()
        path = rlshim.save(algo, folder / "saved")
        cluster.remove_node(node)
        cluster.add_node(**small, resources={"simulator": 1})
        train_once()
        rlshim.restore(algo, path)
        train_once()
        other = shutil.copytree(Path(rlshim.__file__).parent, folder / "other" / "rlshim")
        (other / "later.py").write_text("# another version")
        os.environ["PYTHONPATH"] = str(other.parent)
        cluster.add_node(**small)
        try:
            config.to_native()
        except UnsupportedError as error:
            found["refusal"] = str(error)
    finally:
        ray.shutdown()
        cluster.shutdown()
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
