"""One network, one start and one set of defaults, on every release and stack."""

import itertools
import json
import zlib

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import rlshim
from rlshim import Actor, metrics, nn, spaces
from rlshim._releases import audit
from rlshim._releases.support import MAIN_ALGORITHMS
from rlshim._releases.table import NEWEST
from rlshim.errors import ConfigError, UnsupportedError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.deployed import CNN, LSTM, PICTURE, PREVIOUS, SEEN, sampling
from tests.support.envs import BOX, TWO, Pair, Walk, point
from tests.support.tasks import Recall, Secret

pytestmark = pytest.mark.usefixtures("local_ray")


def first_weights(config, tmp_path):
    with built(config) as algo:
        return load_file(rlshim.export_weights(algo, tmp_path / "weights"))


def test_the_seed_and_the_policys_id_alone_decide_the_first_weights(stack, tmp_path):
    config = tiny(Pair, stack, policies={"a", "b"}, seed=5)
    found = first_weights(config, tmp_path)
    for policy_id in "ab":
        drawn = np.random.RandomState(zlib.crc32(f"5 {policy_id}".encode())).standard_normal((8, 2))
        expected = drawn / np.linalg.norm(drawn, axis=1, keepdims=True)
        np.testing.assert_allclose(found[f"{policy_id}/actor.0.weight"], expected, rtol=1e-6)
    config.debugging(seed=None)
    first, second = (first_weights(config, tmp_path)["a/actor.0.weight"] for _ in range(2))
    assert not np.allclose(first, second)


def test_no_weight_comes_from_torchs_generator():
    def drawn(torchs_seed):
        np.random.seed(0)
        torch.manual_seed(torchs_seed)
        space = spaces.Dict({"x": BOX, "picture": PICTURE})
        keys = {**CNN, "use_lstm": True, "lstm_cell_size": 3, "free_log_std": True}
        return torch.nn.utils.parameters_to_vector(nn.DefaultNetwork(space, 4, **keys).parameters())

    assert torch.equal(drawn(1), drawn(2))


@pytest.mark.parametrize(
    ("settings", "made_by", "cause"),
    [
        ({"model_config": {"use_lstm": True, "free_log_std": False, "dim": 84}}, "rlshim", None),
        ({"network": "rllib"}, "RLlib", "network"),
        ({"model_config": {"no_final_linear": True}}, "RLlib", "no_final_linear"),
        ({"model_config": {"use_attention": True}}, "RLlib", "use_attention"),
        ({"model_config": {"fcnet_activation": "softplus"}}, "RLlib", "fcnet_activation"),
    ],
)
def test_explain_says_whose_model_it_is(settings, made_by, cause):
    told = tiny(Walk, "old", **settings).explain()["networks"]["default_policy"]["model"]
    assert (told["made_by"], told.get("because_of")) == (made_by, cause)


def test_a_central_critic_is_refused_for_rllibs_model(stack):
    with pytest.raises(ConfigError, match="for the sake of `network`"):
        tiny(Secret, stack, centralized_critic=True, network="rllib").to_native()


class Echo(rlshim.MultiAgentEnv):
    """Agents take turns. Each move is rewarded half at once, and half after the other's move."""

    possible_agents, observation_space = ["a", "b"], BOX
    action_space = spaces.Dict({"k": spaces.Discrete(3, start=1), "x": spaces.Box(2, 6, (1,))})

    def reset(self, *, seed=None, options=None):
        self.t, self.moves = 0, {}
        return {"a": point(0)}, {}

    def step(self, actions):
        self.t += 1
        self.moves.update(actions)
        rewards = {agent: move["k"] + move["x"][0] for agent, move in self.moves.items()}
        asked = "ab" if self.t == 6 else "ab"[self.t % 2]
        return dict.fromkeys(asked, point(self.t)), rewards, {"__all__": self.t == 6}, {}, {}


def test_an_lstm_gets_its_own_agents_previous_action_and_reward(stack):
    configs.need("mixed_actions", stack)
    with built(tiny(Echo, stack, model_config=PREVIOUS, rollout_fragment_length=20)) as algo:
        samples = [native.sampler(algo).sample() for _ in range(4)]
        assert metrics(algo.train()).losses
    if stack == "old":
        rows = np.vstack([x.policy_batches["shared_policy"]["obs"] for x in samples])
    else:
        rows = np.vstack(
            [
                x.get_observations()[:-1]
                for e in itertools.chain(*samples)
                for x in e.agent_episodes.values()
            ]
        )
    first, later = rows[rows[:, 0] < 2], rows[rows[:, 0] >= 2]
    assert len(first) > 4 and (first[:, 2:] == [1, 0, 0, 0, 0]).all()
    played = later[:, 2:5].argmax(1) + 1 + (4 + 2 * later[:, 5])
    np.testing.assert_allclose(later[:, 6], 2 * played, rtol=1e-5)
    assert len(set(played)) > 4


@pytest.mark.parametrize("network", [None, "rllib"])
def test_an_lstm_gives_nested_actions_of_agents_that_act_at_once_their_own_logp(network):
    configs.need("mixed_actions", "new")
    env = type("Env", (Pair,), {"action_space": spaces.Tuple([TWO, BOX])})
    with built(tiny(env, "new", model_config=LSTM, network=network)) as algo:
        parts = [x for e in native.sampler(algo).sample() for x in e.agent_episodes.values()]
        assert parts and metrics(algo.train()).losses
    for part in filter(len, parts):
        choice, real = map(torch.as_tensor, part.get_actions(0))
        logits, logp = (
            torch.as_tensor(part.get_extra_model_outputs(key, 0))
            for key in ("action_dist_inputs", "action_logp")
        )
        normal = torch.distributions.Normal(logits[2:4], logits[4:].exp())
        expected = logits[:2].log_softmax(0)[choice] + normal.log_prob(real).sum()
        assert logp.item() == pytest.approx(expected.item(), abs=1e-4)


class Corner(rlshim.Env):
    """The reward is for naming the side of the picture that is lit, or with `swap` the other."""

    observation_space = spaces.Dict({"picture": spaces.Box(0, 1, (10, 10, 1)), "swap": TWO})
    action_space = TWO

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        side, swap, row = self.np_random.integers([2, 2, 8])
        self.right, self.seen = side ^ swap, {"picture": np.zeros((10, 10, 1)), "swap": swap}
        self.seen["picture"][row : row + 3, 5 * side : 5 * side + 5] = 1
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.right), True, False, {}


@pytest.mark.thorough
def test_a_cnn_learns_what_the_picture_and_the_rest_tell_together(stack):
    config = tiny(Corner, stack, lr=0.005, train_batch_size=100, rollout_fragment_length=100)
    config.training(num_epochs=8, minibatch_size=50, model={"fcnet_hiddens": [32]}, clip_param=0.4)
    config.training(entropy_coeff=0.1)  # or it may settle for three of the four cases
    with built(config) as algo:
        assert any(metrics(algo.train()).episode_return_mean > 0.9 for _ in range(60))


def test_dqn_with_an_lstm_remembers_or_is_refused_with_a_route(stack, tmp_path):
    config = tiny(Recall, stack, "DQN", model_config={**LSTM, "lstm_cell_size": 16}, lr=0.02)
    if stack == "old":
        with pytest.raises(UnsupportedError, match="replays no sequences.*new stack"):
            config.build_algo()
        return
    config.training(epsilon=1.0, train_batch_size=16, n_step=2, target_network_update_freq=20)

    def recalls(actor):
        answers = [[actor.act({"cue": x}, agent_id=cue) for x in (cue, 2)][1] for cue in (0, 1)]
        actor.reset()
        told = actor.predict({"cue": 0}).value
        return answers == [0, 1] and abs(told - 0.5) < 0.2  # two steps of random play

    with built(config.training(store_buffer_in_checkpoints=True)) as algo:
        assert any(algo.train() and recalls(Actor(algo)) for _ in range(25))
        assert recalls(Actor.load(rlshim.export_weights(algo, tmp_path / "weights")))
        path = rlshim.save(algo, tmp_path)
    assert recalls(Actor(rlshim.from_checkpoint(path, "shared_policy")))
    with native.stopping(rlshim.from_checkpoint(path)) as again:
        assert metrics(again.train()).losses


class OfParts(rlshim.Network):
    def __init__(self, observation_space, num_outputs, state_size):
        super().__init__()
        self.encoder = nn.Encoder(observation_space, [6], conv_filters=CNN["conv_filters"])
        self.memory = nn.LSTM(self.encoder.size, 4)
        self.head = nn.MLP(self.memory.size, [3], "relu", outputs=num_outputs + 1)

    def initial_state(self):
        return self.memory.initial_state()

    def forward(self, obs, state):
        hidden, state = self.memory(self.encoder(obs), state)
        out = self.head(hidden)
        return out[..., 1:], out[..., 0], state


def test_the_parts_serve_in_a_network_of_ones_own(stack, tmp_path):
    space = spaces.Dict({"picture": PICTURE, "rest": SEEN})
    config, seen = tiny(sampling(space, TWO), stack, network=OfParts), space.sample()
    before = first_weights(config, tmp_path)
    with built(config) as algo:
        algo.train()
        file, live = rlshim.export_weights(algo, tmp_path / "after"), Actor(algo).predict(seen)
    assert all((x != before[name]).any() for name, x in load_file(file).items())
    assert Actor.load(file, network=OfParts).predict(seen).value == pytest.approx(
        live.value, abs=1e-6
    )


# Defaults that have changed, and that decide nothing of what is learnt from a batch.
_NO_HYPERPARAMETERS = """num_gpu_loader_threads learner_queue_size train_batch_size_per_learner
    minibatch_size vtrace_drop_last_ts replay_buffer_config._enable_replay_buffer_api""".split()


@pytest.mark.parametrize("algorithm", MAIN_ALGORITHMS)
def test_each_default_that_has_changed_is_the_newest_releases(algorithm, stack):
    configs.need(algorithm, stack)
    config, compared = rlshim.AlgorithmConfig(algorithm).api_stack(stack), {}
    newest = audit.defaults_in_effect(NEWEST.minor, algorithm)
    for path in audit.changing_defaults(algorithm).keys() - set(_NO_HYPERPARAMETERS):
        name, _, key = path.partition(".")
        is_dead = audit.verdict(native.RAY, algorithm, stack, name) == audit.NO_EFFECT
        is_foreign = (name, stack) == ("circular_buffer_num_batches", "old")
        if (
            path not in newest
            or name not in config
            or not audit.is_hyperparameter(NEWEST.minor, name)
        ):
            continue
        if path == "replay_buffer_config.type":
            assert config.replay_buffer_config["prioritized_replay"]
        elif name == "model":
            assert key != "fcnet_activation" or config.model_config[key] == newest[path]
        elif not (key or is_dead or is_foreign) and (
            name in ("epsilon", "hiddens") or name in native_keys(algorithm)
        ):
            compared[name] = json.loads(json.dumps(config[name]))
    assert compared == {name: newest[name] for name in compared}


def native_keys(algorithm):
    return audit.todays_defaults(native.RAY, algorithm).keys() | {"actor_lr"}


def test_dqn_and_sac_train_with_those_defaults(stack):
    def bare(algorithm, env):
        configs.need(algorithm, stack)
        config = rlshim.AlgorithmConfig(algorithm).environment(env).api_stack(stack)
        config.training(num_steps_sampled_before_learning_starts=0, train_batch_size=4)
        config.reporting(min_sample_timesteps_per_iteration=12)
        return built(config.rl_module(model_config={"fcnet_hiddens": [8]}))

    with bare("DQN", Walk) as algo:
        steps = metrics(algo.train()).env_steps_lifetime
        assert steps == 12 and abs(steps - configs.updates_made(algo, stack, "default_policy")) <= 1
        assert configs.layer_widths(algo, stack, "default_policy") == {8, 2, 1}
    if stack == "old" or native.RAY >= (2, 35):
        with bare("SAC", sampling(BOX, BOX)) as algo:
            kinds = {type(x) for x in configs.network(algo, stack, "default_policy").modules()}
            assert torch.nn.Tanh in kinds and torch.nn.ReLU not in kinds
