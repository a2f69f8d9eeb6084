"""`Network`, the central critic, and what the default networks must not lose."""

import copy
import functools

import numpy as np
import pytest
import torch
from ray.rllib.utils.spaces.repeated import Repeated

import rlshim
from rlshim import Actor, metrics, spaces
from rlshim._weights.portable import take_snapshot
from rlshim.errors import CheckpointError, ConfigError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Pair, Walk, point
from tests.support.tasks import Masked, Plain, Recall, Remembering, Secret, SecretInState

pytestmark = pytest.mark.usefixtures("local_ray")


def showing(space, value):
    class Showing(Walk):
        observation_space = space

        def reset(self, *, seed=None, options=None):
            return value, super().reset()[1]

        def step(self, action):
            return (value, *super().step(action)[1:])

    return Showing


def test_a_network_gets_the_same_tensors_everywhere(stack):
    parts = {
        "d": spaces.Discrete(3, start=5),
        "m": spaces.MultiDiscrete([2, 3]),
        "b": spaces.MultiBinary(2),
    }
    space = spaces.Dict({**parts, "t": spaces.Tuple([spaces.Box(0, 255, (2, 2, 1), np.uint8)])})
    value = {"d": 7, "m": [1, 2], "b": [0, 1], "t": (np.full((2, 2, 1), 200),)}
    seen = []

    class Spy(rlshim.Network):
        def __init__(self, observation_space, num_outputs, action_space):
            super().__init__()
            assert action_space == Walk.action_space
            self.out = torch.nn.Parameter(torch.zeros(num_outputs + 1))

        def forward(self, obs):
            seen.append(obs)
            rows = self.out.expand(len(obs["d"]), -1)
            return rows[:, 1:], rows[:, 0]

    with built(tiny(showing(space, value), stack, network=Spy)) as algo:
        algo.train()
        Actor(algo).act(value)
    found = {key: (x.tolist(), x.dtype) for key, x in {**seen[-1], "t": seen[-1]["t"][0]}.items()}
    assert found == {
        **{"d": ([2], torch.int64), "m": ([[1, 2]], torch.int64), "b": ([[0, 1]], torch.float32)},
        "t": (np.full((1, 2, 2, 1), 200).tolist(), torch.float32),
    }


def test_a_networks_weights_move_between_the_stacks(stack, tmp_path):
    env = type("Env", (Pair,), {"action_space": BOX})
    policies = {"a": {"network": Plain, "network_config": {"width": 5}}, "b": None}
    with built(tiny(env, stack, policies=policies, lr=0.01)) as algo:
        algo.train()
        path, expected = rlshim.save(algo, tmp_path), Actor(algo, "a").act(point(1))
        assert 5 in configs.layer_widths(algo, stack, "a") - configs.layer_widths(algo, stack, "b")
    with built(
        tiny(env, native.STACKS[stack == "old"] if native.STACKS[1:] else stack, policies=policies)
    ) as other:
        rlshim.import_weights(other, path)
        assert Actor(other, "a").act(point(1)) == pytest.approx(expected, abs=1e-5)
    with native.stopping(rlshim.from_checkpoint(path)) as again:
        assert Actor(again, "a").act(point(1)) == pytest.approx(expected, abs=1e-5)
        assert set(metrics(again.train()).losses) == {"a", "b"}


@pytest.mark.thorough
def test_what_a_remote_learner_learns_reaches_a_remote_runner(stack):
    config = tiny(Masked, stack, network=Plain, num_env_runners=1, num_learners=int(stack == "new"))
    with built(config) as algo:
        first = take_snapshot(algo, "shared_policy").tensors
        for _ in range(2):
            algo.train()
        learnt = take_snapshot(algo, "shared_policy").tensors
        (remote,) = native.on_sampling_runners(algo, functools.partial(bias_in_runner, stack))
    assert not np.array_equal(first["pi.bias"], learnt["pi.bias"])
    assert np.array_equal(remote, learnt["pi.bias"])


def bias_in_runner(stack, runner):
    name = "shared_policy"
    module = runner.policy_map[name].model if stack == "old" else runner.module[name]
    return next(x.numpy() for key, x in module.state_dict().items() if key.endswith("pi.bias"))


@pytest.mark.parametrize(
    ("forward", "complaint"),
    [
        (
            lambda self, obs: self.pi(self.body(obs)),
            r"Odd.forward\(\) returned a tensor .* Return \(outputs, values\)",
        ),
        (
            lambda self, obs: (self.body(obs), obs[:, 0]),
            r"Odd.forward\(\) returned outputs .*\(5, 8\).*\(5, 2\)",
        ),
        (
            lambda self, obs: (obs, obs[:, :1]),
            r"Odd.forward\(\) returned values .*\(5, 1\).*\(5,\)",
        ),
    ],
)
def test_a_wrong_shape_is_reported_at_build(forward, complaint):
    with pytest.raises(ConfigError, match=complaint):
        tiny(Pair, "old", network=type("Odd", (Plain,), {"forward": forward})).to_native()


def test_a_misspelt_keyword_of_a_network_is_reported():
    with pytest.raises(ConfigError, match="Did you mean 'width'"):
        tiny(Pair, "old", network=Plain, network_config={"widht": 3}).to_native()


@pytest.mark.boundary
@pytest.mark.parametrize(
    "model", [{"network": Remembering}, {"model": {"use_lstm": True, "lstm_cell_size": 8}}], ids=str
)
def test_a_recurrent_policy_remembers_between_turns(model, stack):
    config = tiny(
        Recall, stack, lr=0.01, train_batch_size=120, rollout_fragment_length=120, **model
    )
    config.training(num_epochs=6, minibatch_size=120, model={"max_seq_len": 2}, vf_loss_coeff=0.1)
    with built(
        config.multi_agent(policies={"a", "b"})
    ) as algo:  # each has fewer rows than a minibatch
        assert any(metrics(algo.train()).episode_return_mean > 1.9 for _ in range(30))
        actor = Actor(algo, "a")
        for cue in (0, 1):
            actor.reset()
            assert [actor.act({"cue": each}) for each in (cue, 2)][1] == cue


@pytest.mark.boundary
@pytest.mark.parametrize(
    ("env", "network"),
    [
        (Secret, None),
        pytest.param(SecretInState, None, marks=pytest.mark.thorough),
        pytest.param(SecretInState, Plain, marks=pytest.mark.thorough),
    ],
)
@pytest.mark.boundary
def test_a_central_critic_predicts_what_only_the_whole_state_tells(env, network, stack):
    config = tiny(
        env,
        stack,
        centralized_critic=True,
        network=network,
        policies={"a", "b"},
        kl_coeff=0.0,
        clip_param=0.01,
    )
    config.training(
        lr=0.03, train_batch_size=40, minibatch_size=40, num_epochs=10, rollout_fragment_length=40
    )
    with built(config) as algo:
        losses = [metrics(algo.train()).losses["a"] for _ in range(6)]
        assert Actor(algo, "a").act(point(0)) in (0, 1)
    assert abs(losses[-1]) < 0.3
    with built(config.training(centralized_critic=False)) as blind:
        assert [metrics(blind.train()).losses["a"] for _ in range(6)][-1] > 0.5


def convolutions(algo, stack):
    return sum(
        isinstance(x, torch.nn.Conv2d)
        for x in configs.network(algo, stack, "default_policy").modules()
    )


@pytest.mark.parametrize(
    "memory", [{}, {"use_lstm": True, "lstm_cell_size": 4, "max_seq_len": 2}], ids=["", "lstm"]
)
def test_conv_filters_apply_to_an_image_in_a_dict(memory, stack):
    space = spaces.Dict({"camera": spaces.Box(0, 1, (4, 4, 2), np.float32), "speed": BOX})
    env = showing(space, {"camera": np.zeros((4, 4, 2)), "speed": point(1)})
    with built(
        tiny(
            env,
            stack,
            model={"conv_filters": [[2, [2, 2], 2], [4, [2, 2], 1]], **memory},
            rollout_fragment_length=20,
        )
    ) as algo:
        assert metrics(algo.train()).losses
        assert convolutions(algo, stack) >= 2


@pytest.mark.skipif(native.RAY < (2, 10), reason="not run: its filters for 64 by 64 do not fit")
def test_an_image_with_preset_filters_keeps_its_cnn(tmp_path):
    stack = native.STACKS[-1]
    config = tiny(showing(spaces.Box(0, 1, (64, 64, 3), np.float32), np.zeros((64, 64, 3))), stack)
    with built(config.copy().environment(flatten_observations=True)) as flat, built(config) as algo:
        assert (convolutions(flat, stack), convolutions(algo, stack) > 2) == (0, True)
        with pytest.raises(CheckpointError, match="flatten_observations=True"):
            rlshim.restore(algo, rlshim.save(flat, tmp_path))


def test_repeated_trains(stack):
    env = showing(
        spaces.Dict({"me": BOX, "near": Repeated(BOX, 3)}), {"me": point(1), "near": [point(2)]}
    )
    with built(tiny(env, stack, lr=0.1)) as algo:
        before = copy.deepcopy(first_layer(algo, stack))
        algo.train()
        moved = (first_layer(algo, stack) != before).any(0)
    assert moved.tolist() == [True] * 5 + [False] * 4  # its own two, the length, one item, padding


def first_layer(algo, stack):
    network = configs.network(algo, stack, "default_policy")
    return next(x.detach() for x in network.parameters() if x.shape[1:] == (9,))
