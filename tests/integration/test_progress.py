"""What `metrics` and the logs show of learning, and how a run that has gone wrong stops."""

import csv
import math
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import rlshim
from rlshim import metrics
from rlshim._weights.portable import take_snapshot
from rlshim.errors import EnvError, TrainingError
from tests.support import configs
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Pair, Walk, point

pytestmark = pytest.mark.usefixtures("local_ray")
ALWAYS = {"value_loss", "gradient_norm", "learning_rate"}
ON_POLICY = {*ALWAYS, "policy_loss", "entropy", "explained_variance"}
SHOWN = {
    "PPO": {*ON_POLICY, "kl"},
    "APPO": ON_POLICY,
    "IMPALA": ON_POLICY,
    "DQN": {*ALWAYS, "epsilon"},
    "SAC": {*ALWAYS, "policy_loss"},
}


def first_with_losses(algo, policies):
    for _ in range(300):
        reported = metrics(algo.train())
        if set(reported.losses) == policies:
            return reported
        time.sleep(0.01)
    raise AssertionError("it does not learn")


@pytest.mark.parametrize("algorithm", SHOWN)
def test_each_policy_has_its_figures(algorithm, stack):
    env = type("Env", (Pair,), {"action_space": BOX}) if algorithm == "SAC" else Pair
    mapping = {"policies": {"a", "b"}, "policy_mapping_fn": lambda agent, *_, **__: agent}
    with built(tiny(env, stack, algorithm, lr=0.002, **mapping)) as algo:
        reported = first_with_losses(algo, {"a", "b"})
    for name in SHOWN[algorithm]:
        assert set(getattr(reported, name)) == {"a", "b"}, name
    assert reported.learning_rate["a"] == pytest.approx(0.002)
    if "entropy" in SHOWN[algorithm]:  # of a new policy with two actions
        assert reported.entropy["a"] == pytest.approx(math.log(2), abs=0.05)
    if algorithm == "DQN":
        assert reported.epsilon["a"] == pytest.approx(1 - 0.95 * reported.env_steps_lifetime / 1e4)


def test_the_gradients_norm_is_that_before_clipping(stack):
    found = []
    for clip in (None, 1e-3):
        config = tiny(Walk, stack, grad_clip=clip, normalize_values=False, vf_clip_param=math.inf)
        with built(config) as algo:
            found.append(metrics(algo.train()).gradient_norm["default_policy"])
            network = configs.network(algo, stack, "default_policy")
            gradients = [x.grad.flatten() for x in network.parameters() if x.grad is not None]
        assert float(torch.cat(gradients).norm()) == pytest.approx(clip or found[0], rel=0.01)
    assert found[1] == pytest.approx(found[0], rel=0.3)


def test_evaluate_gives_each_episode(stack):
    class Growing(Walk):
        length = 0

        def reset(self, **options):
            self.length += 1
            return super().reset(**options)

        def step(self, action):
            self.t += 1
            return point(0), 2.0, self.t == self.length, False, {}

    with built(tiny(Growing, stack)) as algo:
        reported = rlshim.evaluate(algo, 3)
    assert (reported.episode_lengths, reported.episode_returns) == ((1, 2, 3), (2.0, 4.0, 6.0))


class Breaking(rlshim.Network):
    def __init__(self, observation_space, num_outputs, is_q, breaks):
        super().__init__()
        self.layer, self.is_q = torch.nn.Linear(2, num_outputs + 1), is_q
        self.breaks = breaks

    def forward(self, obs):
        both = self.layer(obs)
        if self.breaks and BROKEN and self.training and both.requires_grad:
            both = torch.cat([both[:, :-1] + (math.inf if self.is_q else 0), both[:, -1:] / 0], -1)
        return both[:, :-1], None if self.is_q else both[:, -1]


BROKEN = []


@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA", "DQN"])
def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_weights(algorithm, stack):
    config = tiny(Pair, stack, algorithm, policy_mapping_fn=lambda agent, *_, **__: agent)
    own = {x: {"network_config": {"is_q": algorithm == "DQN", "breaks": x == "b"}} for x in "ab"}
    config.multi_agent(policies={x: (None, None, None, own[x]) for x in "ab"})
    BROKEN.clear()
    with built(config.rl_module(network=Breaking)) as algo:
        if stack == "new" and configs.learner_of(algo) is None:
            pytest.skip("not run: this release learns in another process")
        BROKEN.append(True)
        with pytest.raises(TrainingError, match="Policy 'b' has diverged: its loss is (nan|-?inf)"):
            for _ in range(300):
                algo.train()
        BROKEN.clear()
        assert all(np.isfinite(x).all() for x in take_snapshot(algo, "b").tensors.values())


def test_nan_in_an_observation_names_the_agent_and_the_step(stack):
    class Faulty(Pair):
        def observe(self, agent):
            return point(math.nan if (agent, self.t) == ("b", 2) else 0)

    said = "Agent 'b', step 2 of Faulty: observation.*has NaN"
    with pytest.raises(EnvError, match=said), built(tiny(Faulty, stack)) as algo:
        algo.train()


def test_nan_in_a_single_agents_observation_names_the_step(stack):
    class Faulty(Walk):
        def step(self, action):
            seen, *rest = super().step(action)
            return (seen * math.nan if self.t == 2 else seen, *rest)

    said = "Step 2 of Faulty: observation.*has NaN"
    with pytest.raises(EnvError, match=said), built(tiny(Faulty, stack)) as algo:
        algo.train()


def add_late_key(*, result, **_):
    if result["training_iteration"] == 2:
        result["late"] = 7


def rows_in(folder):
    with open(Path(folder, "progress.csv"), newline="") as stream:
        return [(row["training_iteration"], row["late"]) for row in csv.DictReader(stream)]


def test_progress_csv_keeps_a_column_that_appears_late(stack):
    config = tiny(Walk, stack, logger_config=None, on_train_result=add_late_key)
    with built(config) as algo:
        for _ in range(3):
            algo.train()
    assert rows_in(algo.logdir) == [("1", None), ("2", "7"), ("3", "")]


@pytest.mark.boundary
def test_so_does_that_of_a_trial(tmp_path):
    config = tiny(Walk, "old", on_train_result=add_late_key)
    rlshim.tune(config, stop={"training_iteration": 2}, storage_path=tmp_path, verbose=0)
    (file,) = tmp_path.rglob("progress.csv")
    assert rows_in(file.parent) == [("1", None), ("2", "7")]
