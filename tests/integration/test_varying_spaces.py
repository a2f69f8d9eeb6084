"""Sequence, Graph, Text and OneOf observations, padded to a stated maximum."""

import numpy as np
import pytest
import torch

import rlshim
from rlshim import Actor, spaces
from rlshim.errors import EnvError, RlshimError, SpaceError
from tests.support.configs import built, tiny

pytestmark = pytest.mark.usefixtures("local_ray")
POINT = spaces.Box(1.0, 2.0, (2,))
SEEN = []


class Counting(rlshim.Env):
    """Say how many items there are. All are 0, as the padding is, so only the mask tells."""

    observation_space = spaces.Dict({"things": spaces.Sequence(spaces.Box(0.0, 1.0, (1,)))})
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = int(self.np_random.integers(4))
        return things(self.count), {}

    def step(self, action):
        return things(0), float(action == self.count), True, False, {}


def things(count):
    return {"things": tuple(np.zeros((count, 1), np.float32))}


class Noting(rlshim.Network):
    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(num_outputs))

    def forward(self, obs):
        SEEN.append(obs)
        rows = len(obs["node_mask" if "node_mask" in obs else "mask"])
        return self.unused.expand(rows, -1), self.unused[:1].expand(rows)


def showing(space, value):
    class Showing(Counting):
        observation_space = space

        def reset(self, *, seed=None, options=None):
            return value, {}

        def step(self, action):
            return value, 1.0, True, False, {}

    return Showing


GRAPH = spaces.GraphInstance(np.float32([[1, 2], [2, 1]]), np.array([1]), np.array([[1, 0]]))
PADDED = {
    "Sequence": (
        spaces.Sequence(POINT),
        (np.float32([1, 2]),),
        {"items": [[1, 2], [0, 0], [0, 0]], "mask": [1, 0, 0]},
    ),
    "Graph": (
        spaces.Graph(POINT, spaces.Discrete(2)),
        GRAPH,
        {"nodes": [[1, 2], [2, 1], [0, 0]], "node_mask": [1, 1, 0], "edge_mask": [1] + [0] * 8},
    ),
    "Text": (spaces.Text(4, charset="abc"), "ca", {"mask": [1, 1, 0, 0]}),
    "OneOf": (spaces.OneOf([spaces.Discrete(2), POINT]), (1, np.float32([2, 1])), {"mask": [0, 1]}),
}


@pytest.mark.parametrize("kind", PADDED)
def test_a_network_gets_the_items_and_their_mask(kind, stack, tmp_path):
    space, value, expected = PADDED[kind]
    env = showing(space, value)
    assert rlshim.check_env(env).errors == []
    with built(tiny(env, stack, network=Noting, max_sizes=3, output=tmp_path)) as algo:
        assert rlshim.metrics(algo.train()).episode_return_mean == 1
        assert {name: SEEN[-1][name][0].tolist() for name in expected} == expected
        assert Actor(algo).act(value) == 0
    with built(tiny(None, stack, "BC", input_=tmp_path, network=Noting)) as algo:
        algo.train()
    assert {name: SEEN[-1][name][0].tolist() for name in expected} == expected


@pytest.mark.boundary
def test_the_default_network_learns_from_the_mask_and_acts_without_ray(stack, tmp_path):
    config = tiny(Counting, stack, max_sizes={"things": 3}, lr=0.03, num_epochs=5)
    with built(config.training(train_batch_size=60, minibatch_size=60)) as algo:
        for _ in range(12):
            algo.train()
        assert rlshim.evaluate(algo, 20).episode_return_mean == 1
        actor = Actor.load(rlshim.export_weights(algo, tmp_path / "weights"))
    assert [actor.act(things(count)) for count in range(4)] == [0, 1, 2, 3]
    with pytest.raises(RlshimError, match="at most 3 items"):
        actor.act(things(4))


def test_an_observation_above_the_maximum_is_an_error(stack):
    with pytest.raises(SpaceError, match=r"max_sizes=\{'things': N\}"):
        tiny(Counting, stack).build_algo()
    with pytest.raises(EnvError, match="at most 2 items.*has 3"):  # noqa: SIM117
        with built(tiny(Counting, stack, max_sizes=2)) as algo:
            algo.train()
