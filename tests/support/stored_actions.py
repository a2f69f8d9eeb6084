"""The fixed observations for which the writers of stored checkpoints noted their actions."""

import json

import numpy as np

from tests.support.origins import FIXTURES
from tests.support.stored_project import open_doors, picture

ACTING = FIXTURES / "acting"


def actions_of(fixture, actor_of):
    """By policy and agent, the greedy actions of `actor_of(policy_id)`."""
    found = {}
    for policy_id in ("main", "frozen") if "league" in fixture.name else ("main",):
        actor = actor_of(policy_id)
        for agent in "ab":
            found[f"{policy_id}/{agent}"] = [_action(fixture, actor, agent, t) for t in range(10)]
    return found


def assert_acts_as_noted(fixture, actor_of):
    noted = json.loads((ACTING / f"{fixture.name}.json").read_text())
    found = actions_of(fixture, actor_of)
    assert found.keys() == noted.keys()
    np.testing.assert_allclose(list(found.values()), list(noted.values()), atol=1e-5)


def _action(fixture, actor, agent, t):
    seen = picture(t) if "cnn" in fixture.name else np.float32([t, 7 * t % 10])
    mask = open_doors(t) if actor.mask_key else None
    return np.ravel(actor.act(seen, agent_id=agent, action_mask=mask)).tolist()
