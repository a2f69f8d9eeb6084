"""The no-loss guarantee, stated apart from rlshim: what an env did, against what was sampled."""

import copy
import functools
from collections import defaultdict, namedtuple

import numpy as np
import tree

from tests.support import native

Row = namedtuple("Row", "obs reward end")  # end: None, "terminated" or "truncated"


def recorded(env_class):
    """A subclass with the same signatures that logs its episodes in `.episodes`."""

    class Recorded(env_class):
        episodes = []

        @functools.wraps(env_class.reset)
        def reset(self, *args, **kwargs):
            result = super().reset(*args, **kwargs)
            first = result[0] if isinstance(result, tuple) else result
            self.log = [({}, copy.deepcopy(first), {}, {}, {})]
            return result

        def step(self, actions):
            result = super().step(actions)
            if len(self.log) == 1:
                self.episodes.append(self.log)
            truncateds = result[3] if len(result) == 5 else {}
            self.log.append(copy.deepcopy((actions, *result[:3], truncateds)))
            return result

    return Recorded


def numbers(value):
    return tuple(round(float(x), 4) for leaf in tree.flatten(value) for x in np.ravel(leaf))


def expected_rows(log):
    """Each agent's rows for one finished episode. Also checks who was sent an action."""
    shown, paid, ends, asked = defaultdict(list), defaultdict(list), {}, set()
    for actions, observations, rewards, terminateds, truncateds in log:
        assert set(actions) == asked, "the env got actions for other agents than it asked"
        for agent, reward in rewards.items():
            paid[agent].append((max(len(shown[agent]) - 1, 0), float(reward or 0)))
        for agent in {*observations, *(agent for agent in shown if shown[agent])}:
            for key in (agent, "__all__"):
                if terminateds.get(key) or truncateds.get(key):
                    ends.setdefault(agent, "terminated" if terminateds.get(key) else "truncated")
        asked = {agent for agent in observations if agent not in ends}
        for agent in observations:
            if agent in asked:
                shown[agent].append(numbers(observations[agent]))
    rows = {}
    for agent, seen in shown.items():
        if seen:
            end = ends[agent] if native.RAY >= (2, 3) else "terminated"
            rows[agent] = [
                Row(
                    obs,
                    sum(r for j, r in paid[agent] if j == i),
                    end if i == len(seen) - 1 else None,
                )
                for i, obs in enumerate(seen)
            ]
    return rows


def sample(algo, stack, into, steps=None):
    """Add one batch from RLlib's own sampler to `into`: {episode id: {agent: [Row]}}.

    The old stack numbers agents instead of naming them.
    """
    if stack == "old":
        batch = native.sampler(algo).sample()
        for part in getattr(batch, "policy_batches", {None: batch}).values():
            terminated = part["terminateds" if native.RAY >= (2, 3) else "dones"]
            truncated = part["truncateds"] if native.RAY >= (2, 3) else terminated
            for i in range(len(part["rewards"])):
                obs = numbers(tree.map_structure(lambda x: x[i], part["obs"]))  # noqa: B023
                row = Row(obs, float(part["rewards"][i]), _end(terminated[i], truncated[i]))
                _rows(into, part["eps_id"][i], int(part["agent_index"][i])).append(row)
        return
    runner = native.sampler(algo)
    whole = runner.config.batch_mode == "complete_episodes"
    for episode in runner.sample() if whole or not steps else runner.sample(num_timesteps=steps):
        for agent, part in getattr(episode, "agent_episodes", {0: episode}).items():
            for i in range(len(part)):
                end = _end(part.is_terminated, part.is_truncated) if i == len(part) - 1 else None
                row = Row(numbers(part.get_observations(i)), float(part.get_rewards(i)), end)
                _rows(into, episode.id_, agent).append(row)


def _rows(episodes, episode, agent):
    return episodes.setdefault(episode, {}).setdefault(agent, [])


def _end(terminated, truncated):
    return "terminated" if terminated else "truncated" if truncated else None


def assert_same(sampled, log, stack, compare_observations=True):
    expected = expected_rows(log)
    if stack == "old":  # numbered in the order in which they were first observed
        order = list(dict.fromkeys(a for step in log for a in step[1] if a in expected))
        sampled = {order[number]: rows for number, rows in sampled.items()}
    if not compare_observations:
        sampled, expected = (
            {agent: [row[1:] for row in rows] for agent, rows in side.items()}
            for side in (sampled, expected)
        )
    assert sampled == expected


def assert_nothing_lost(algo, stack, env_class, *, episodes=5, **options):
    """For an algorithm that has not sampled yet, with one `recorded` env."""
    sampled = {}
    while len(env_class.episodes) <= episodes:
        sample(algo, stack, sampled, steps=5)
    assert len(sampled) >= episodes
    for rows, log in list(zip(sampled.values(), env_class.episodes))[:episodes]:
        assert_same(rows, log, stack, **options)
