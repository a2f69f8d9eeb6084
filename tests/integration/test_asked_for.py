"""What was asked for is what happens, where a release would quietly do something else."""

import gc
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ray
import torch

import rlshim
from rlshim import metrics, spaces
from rlshim._policies.mapping import PolicyMapping
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, TWO, Pair, Undeclared, Walk

pytestmark = pytest.mark.usefixtures("local_ray")


class Lengths(rlshim.Network):
    seen = set()

    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.out = torch.nn.Linear(2, num_outputs + 1)

    def initial_state(self):
        return torch.zeros(1)

    def forward(self, obs, state):
        self.seen.add(obs.shape[1])
        out = self.out(obs)
        return out[..., 1:], out[..., 0], state


def test_sequences_are_as_long_as_max_seq_len(stack):
    with built(tiny(Walk, stack, network=Lengths, model={"max_seq_len": 2})) as algo:
        Lengths.seen.clear()
        algo.train()
    assert Lengths.seen == {1, 2}


class Lever(Walk):
    action_space, played = spaces.Box(2.0, 5.0, (1,), np.float32), []

    def step(self, action):
        self.played.append(float(action[0]))
        return super().step(3)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN", "SAC"])
def test_the_heads_of_rllibs_models_have_their_own_activation(algorithm, stack):
    model = {"fcnet_activation": "tanh", "head_fcnet_hiddens": [5], "head_fcnet_activation": "elu"}
    with built(
        tiny(
            Lever if algorithm == "SAC" else Walk,
            stack,
            algorithm,
            model_config=model,
            network="rllib",
        )
    ) as algo:
        layers = configs.network(algo, stack, "default_policy").modules()
        rows = [list(each) for each in layers if isinstance(each, torch.nn.Sequential)]
    after = {
        (layer.out_features, type(following).__name__)
        for row in rows
        for layer, following in zip(row, row[1:])
        if getattr(layer, "out_features", None) in (5, 8)
    }
    assert after == {(8, "Tanh"), (5, "ELU")}


@pytest.mark.parametrize("algorithm", ["DDPG", "TD3", "SAC"])
def test_random_actions_fill_a_box_that_is_not_centred(algorithm):
    configs.need(algorithm, "old")
    settings = {"exploration_config": {"random_timesteps": 1000}}
    config = rlshim.AlgorithmConfig(algorithm).environment(Lever).api_stack("old")
    with built(
        config.env_runners(num_env_runners=0, rollout_fragment_length=100, **settings)
    ) as algo:
        Lever.played.clear()
        native.sampler(algo).sample()
    assert np.histogram(Lever.played, 3, (2, 5))[0].min() > 15


@pytest.mark.parametrize("runners", [0, pytest.param(2, marks=pytest.mark.boundary)])
def test_evaluation_plays_as_many_episodes_as_were_asked_for(runners, stack):
    played = []
    config = tiny(Walk, stack, num_envs_per_env_runner=3, train_batch_size=30)
    config.evaluation(
        evaluation_interval=1, evaluation_duration=5, evaluation_num_env_runners=runners
    )
    with built(config) as algo:
        played += [metrics(algo.train()).evaluation.episodes_this_iter for _ in range(2)]
        with ThreadPoolExecutor(1) as pool:
            played.append(metrics(pool.submit(algo.evaluate).result()).episodes_this_iter)
    assert played == [5, 5, 5]


class Traffic(Undeclared):
    observation_space, action_space = BOX, TWO
    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += 1
        self.ids = [f"car-{self.episodes}-{i}" for i in range(2)]
        return super().reset()


def ids_held(root):
    found, seen, waiting = set(), set(), [root]
    while waiting:
        each = waiting.pop()
        if isinstance(each, str):
            found.update([each[each.index("car-") :]] if "car-" in each else [])
        elif id(each) not in seen and not isinstance(each, (type, type(gc), type(ids_held))):
            seen.add(id(each))
            waiting += [*gc.get_referents(each), *(each if isinstance(each, dict) else ())]
    return len(found)


@pytest.mark.boundary
def test_memory_stays_flat_over_ever_new_agent_ids(stack):
    config = tiny(Traffic, stack, observation_filter="MeanStdFilter", train_batch_size=60)
    with built(config.reporting(metrics_num_episodes_for_smoothing=5)) as algo:
        counts = []
        for _ in range(2):
            results = [algo.train() for _ in range(8)]
            counts.append(ids_held(algo))
    assert [metrics(result).env_steps_this_iter for result in results] == [60] * 8
    by_agent = results[-1].get("env_runners", {}).get("num_agent_steps_sampled_lifetime", {})
    assert stack == "old" or native.RAY < (2, 53) or sum(by_agent.values()) == 2 * 60 * 16
    assert counts[1] <= counts[0] + 40  # it has met 192 more ids


def test_all_ways_of_logging_reach_the_metrics(stack):
    class Score(rlshim.Callbacks):
        def on_episode_end(self, *, episode, metrics_logger):
            episode.custom_metrics["score"] = 3
            episode.log("both", 1)
            metrics_logger.log_value("both", 3)
            metrics_logger.log_value("ever", 1, reduce="lifetime_sum")

    with built(tiny(Walk, stack, train_batch_size=15, minibatch_size=15).callbacks(Score)) as algo:
        custom = [metrics(algo.train()).custom for _ in range(2)][-1]
    assert custom == {"score": 3, "both": 2, "ever": 10}


def test_a_mapping_gets_context_only_where_it_asks_for_it():
    def ask(function):
        return PolicyMapping(function, []).ask("a", "the episode", "the worker")

    assert ask(lambda agent_id, name="main", episode=None: (name, episode)) == (
        "main",
        "the episode",
    )
    assert ask(lambda agent_id, name="main", *rest, **more: name) == "main"
    assert ask(lambda agent_id, e, w=None: (e, w)) == ("the episode", "the worker")


@pytest.mark.boundary
def test_a_random_mapping_holds_in_each_of_many_episodes_under_way(stack):
    configs.need("vector_envs", stack)
    asked = []

    def mapping(agent_id, episode):
        asked.append((episode.id_, agent_id))
        return random.choice("xy")

    config = tiny(
        Pair, stack, num_envs_per_env_runner=300, rollout_fragment_length=1, train_batch_size=300
    )
    with built(config.multi_agent(policies={"x", "y"}, policy_mapping_fn=mapping)) as algo:
        asked.clear()
        for _ in range(3):
            native.sampler(algo).sample()
    assert len(asked) == len(set(asked)) >= 300


@pytest.mark.parametrize("algorithm", ["APPO", "IMPALA"])
def test_an_automatic_fragment_length_works(algorithm):
    with built(tiny(Walk, "old", algorithm, rollout_fragment_length="auto")) as algo:
        assert len(native.sampler(algo).sample()) > 0


class Central(rlshim.Network):
    def __init__(self, observation_space, num_outputs, state_size):
        super().__init__()
        self.pi, self.unused = torch.nn.Linear(2, num_outputs), torch.nn.Linear(2, 1)
        self.critic = torch.nn.Linear(state_size, 1)

    def forward(self, obs):
        return self.pi(obs), self.unused(obs)[..., 0]

    def central_value(self, obs, global_state):
        return self.critic(global_state)[..., 0]


@pytest.mark.thorough
def test_a_network_with_unused_weights_trains_on_two_learners():
    configs.need("PPO", "new")
    config = tiny(Pair, "new", network=Central, centralized_critic=True, num_learners=2)
    with built(config.training(train_batch_size=40)) as algo:
        losses = [metrics(algo.train()).losses["shared_policy"] for _ in range(3)]
    assert losses[-1] != losses[0]
    assert "CREATED" not in [x["state"] for x in ray.util.placement_group_table().values()]
