"""Neural MMO 1.6 on Ray 2.0.0: a scripted policy's partial, class-keyed action beside PPO."""

import nmmo
import pytest
from ray.rllib.utils.spaces.space_utils import unbatch

from rlshim import metrics
from tests.support.configs import built, tiny

MOVE, DIRECTION = nmmo.action.Move, nmmo.action.Direction


def test_plain_ray_cannot_take_such_an_action():
    with pytest.raises(TypeError, match="has no len"):
        unbatch({MOVE: {DIRECTION: nmmo.action.West}})


def test_a_scripted_policy_plays_beside_ppo(tmp_path, local_ray):
    class Small(nmmo.config.Small):
        PATH_MAPS, MAP_N, PLAYER_N, MAP_FORCE_GENERATION = str(tmp_path), 1, 2, False
        PLAYERS = [nmmo.Agent]

    received = []

    class Arena(nmmo.Env):
        def step(self, actions):
            received.append(
                {agent: {k: dict(v) for k, v in a.items()} for agent, a in actions.items()}
            )
            return super().step(actions)

    west = {MOVE: {DIRECTION: DIRECTION.edges.index(nmmo.action.West)}}  # nmmo's step wants indices
    config = tiny(lambda: Arena(Small()), "old", horizon=8).multi_agent(
        policies={"learner": None, "bot": lambda observation: {MOVE: dict(west[MOVE])}},
        policy_mapping_fn=lambda agent_id: "bot" if agent_id % 2 else "learner",
    )
    with built(config) as algo:
        figures = metrics(algo.train())
    assert set(figures.policy_return_mean) == {"learner", "bot"} and list(figures.losses) == [
        "learner"
    ]
