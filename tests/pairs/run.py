"""Builds and trains one combination, and keeps what its checks need."""

import functools
import itertools
import time

import numpy as np

import rlshim
from rlshim import metrics
from rlshim._weights.portable import take_snapshot
from tests.pairs import world
from tests.pairs.combinations import REPLAYING
from tests.support.configs import tiny

GAMMA, SCORE = 0.5, 7.0
_EPISODES = itertools.count()


def main_only(agent_id):
    return "main"


def against(opponent, agent_id):
    return "main" if agent_id == "a" else opponent


def seldom(agent_id):
    """The second policy plays "b" in every fifth episode."""
    is_rare = agent_id == "b" and next(_EPISODES) % 5 == 4
    return "rare" if is_rare else "main"


def judge(algorithm, runners):
    return {
        "score": SCORE,
        "episode_reward_mean": rlshim.evaluate(algorithm, 1).episode_return_mean,
    }


class Run:
    def __init__(self, combination, folder):
        self.combination, self.folder = combination, folder
        self.ledger = folder / "ledger"
        self.ledger.mkdir(parents=True)
        described = {
            name: getattr(combination, name)
            for name in ("env", "observations", "actions", "mask", "simulator")
        }
        self.env_config = {**described, "ledger": str(self.ledger), "role": "training"}
        self.policy_id = "default_policy" if combination.env == "alone" else "main"
        self.results, self.algo = [], None

    def config(self):
        c = self.combination
        config = tiny(world.make, c.stack, c.algorithm, env_config=self.env_config, gamma=GAMMA)
        config.env_runners(
            num_env_runners=int(c.remote_runner), num_envs_per_env_runner=1 + c.several_envs
        )
        config.training(lr=0.003).reporting(min_sample_timesteps_per_iteration=20)
        self._choose_model(config)
        self._choose_sizes(config)
        if c.env != "alone":
            config.multi_agent(policies={"main"}, policy_mapping_fn=main_only)
        if c.league == "seldom":
            config.multi_agent(policies={"main", "rare"}, policy_mapping_fn=seldom)
        if c.evaluation:
            config.evaluation(
                evaluation_interval=1,
                evaluation_duration=2,
                evaluation_config={"env_config": {"role": "evaluation"}},
            )
        if c.evaluation == "function":
            config.evaluation(custom_evaluation_function=judge)
        if c.rewritten_rewards:
            config.callbacks(on_trajectory=functools.partial(world.doubled, str(self.ledger)))
        if c.recording:
            config.offline_data(output=str(self.folder / "recording"))
        if c.two_learners:
            config.update_from_dict(
                {"num_learners": 2} if c.stack == "new" else {"num_gpus": 2, "_fake_gpus": True}
            )
        return config

    def _choose_model(self, config):
        c, ledger = self.combination, str(self.ledger)
        if c.network == "Network":
            own = {"ledger": ledger, "is_q": c.algorithm == "DQN", "remembers": c.lstm}
            config.rl_module(network=self.network_class(), network_config=own)
        elif c.lstm:
            config.rl_module(model_config={"use_lstm": True, "lstm_cell_size": 8})
        if c.network == "TorchModelV2":
            config.rl_module(
                model_config={
                    "custom_model": world.OldModelWithLoss if c.extra_loss else world.OldModel,
                    "custom_model_config": {"ledger": ledger},
                }
            )
        if c.network == "default" and c.extra_loss:
            config.rl_module(network=world.DefaultWithLoss, network_config={"ledger": ledger})
        if c.layer_norms:
            own = {"fcnet_use_layernorm": True, "fcnet_kernel_initializer": "orthogonal_"}
            config.rl_module(model_config=own)
        if c.network == "rllib":
            config.rl_module(network="rllib")
        if c.lstm:
            config.rl_module(model_config={"max_seq_len": 3 if c.odd_sizes else 4})
        if c.central_critic:
            config.training(centralized_critic=True)
        if c.filter:
            config.env_runners(observation_filter="MeanStdFilter")

    def network_class(self):
        return world.OwnWithLoss if self.combination.extra_loss else world.Own

    def _choose_sizes(self, config):
        c = self.combination
        if c.algorithm in REPLAYING:
            config.training(n_step=3 if c.n_step else 1, train_batch_size=7 if c.odd_sizes else 8)
            config.env_runners(rollout_fragment_length=5 if c.odd_sizes else 4)
        elif c.algorithm == "PPO":
            config.training(
                train_batch_size=23 if c.odd_sizes else 24, minibatch_size=9 if c.odd_sizes else 12
            )
            config.env_runners(rollout_fragment_length="auto")
        elif c.odd_sizes:
            config.training(train_batch_size=21).env_runners(rollout_fragment_length=7)

    def weights(self, policy_id=None):
        tensors = take_snapshot(self.algo, policy_id or self.policy_id).tensors
        return world.numbers_in(dict(tensors))

    def train(self):
        """Until the weights have moved, and for two iterations at least."""
        first, deadline = self.weights(), time.monotonic() + 120
        for done in itertools.count(1):
            self.results.append(self.algo.train())
            if done > 1 and not np.array_equal(first, self.weights()):
                return
            assert time.monotonic() < deadline, "it does not learn"

    def play(self):
        self.train()
        if self.combination.league == "added":
            rlshim.add_policy(self.algo, "past", copy_of="main")
            rlshim.set_mapping(self.algo, functools.partial(against, "past"))
            self.past_weights = self.weights("past")
        if self.combination.restore:
            path = rlshim.save(self.algo, self.folder / "checkpoints")
            self.saved_steps = metrics(self.results[-1]).env_steps_lifetime
            self.algo.stop()
            self.algo = None
            self.algo = rlshim.from_checkpoint(path)
            self.restored_weights, self.checkpoint = self.weights(), path
            self.iterations_before = len(self.results)
        self.train()

    def episode(self):
        """Yield the observations of "a" in one episode of a new env, with the keywords for acting."""
        env = world.Together({**self.env_config, "role": "probe"})
        for env.t in range(3):
            seen, mask = env.observe("a"), env.mask(env.t)
            is_group, has_mask = self.combination.env == "groups", self.combination.mask
            is_told = has_mask == "info" or (has_mask and is_group)
            yield (seen,) if is_group else seen, {"action_mask": mask} if is_told else {}

    def entries(self, **wanted):
        return world.entries(self.ledger, **wanted)
