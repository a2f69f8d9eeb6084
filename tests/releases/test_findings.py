"""What plain RLlib gets wrong on this release, beside rlshim. `compat_matrix.md` shows the findings.

Each probe runs both, records what went wrong, and asserts that with rlshim nothing did.
"""

import re

import pytest
from ray.rllib.env.multi_agent_env import MultiAgentEnv as RLlibsEnv

import rlshim
from rlshim import spaces
from rlshim._stacks.choice import STACKS
from tests.integration.test_targets import (
    ALGORITHMS,
    REPLAYING,
    assert_true_targets,
    lookahead,
    with_fixed_critic,
)
from tests.support import holdings, native, oracle
from tests.support.configs import built, tiny
from tests.support.envs import Pair, Walk, case
from tests.support.fixed_critic import Alone
from tests.support.target_oracle import Oracle

pytestmark = pytest.mark.usefixtures("local_ray")
HABITS = {
    "control": "nothing unusual",
    "dies_with_last_obs": "an agent ends early",
    "paid_on_joining": "a reward on joining",
    "handover": "one agent follows another",
    "reused_obs_buffer": "a reused array",
}
HELD = {  # the first that fits a name of `holdings`
    "optimizer": "the optimizer's state",
    "coeff": "the KL coefficient",
    "counter/|timestep|num_grad": "counters",
    "": "other state",
}


def as_this_release_wants(env_class, stack):
    class Plain(env_class):
        _skip_env_checking = True

        def __init__(self, config=None):
            super().__init__(config)
            if stack == "new":
                self.observation_space = spaces.Dict(self.observation_spaces)
                self.action_space = spaces.Dict(self.action_spaces)

        def reset(self, *, seed=None, options=None):
            first = super().reset()
            return first if native.RAY >= (2, 3) else first[0]

        def step(self, actions):
            step = super().step(actions)
            return step if native.RAY >= (2, 3) else (*step[:3], step[4])

    return Plain


def is_sampled_right(env_class, stack):
    env_class = oracle.recorded(env_class)
    with native.ppo(env_class, stack) as algo:
        env_class.episodes.clear()  # RLlib's checker may have played a step
        try:
            oracle.assert_nothing_lost(algo, stack, env_class, episodes=3)
        except Exception:  # wrong rows, or a crash
            return False
    return True


def test_transitions(stack, record_finding):
    plain, ours = [], []
    for name, habit in HABITS.items():
        module, env_class = case(name)
        if not is_sampled_right(
            as_this_release_wants(module.make(RLlibsEnv, spaces), stack), stack
        ):
            plain.append(habit)
        if not is_sampled_right(env_class, stack):
            ours.append(habit)
    record_finding(stack, "transitions", plain, ours)
    assert HABITS["control"] not in plain, "the probe is unfair to plain RLlib"
    assert not ours


def has_true_targets(algorithm, stack):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(Alone, stack, algorithm, **settings)
    if algorithm in REPLAYING:  # some releases cannot replay uniformly by themselves
        config.training(prioritized_replay=True, replay_buffer_config={"alpha": 1e-9, "beta": 1e-9})
        if native.RAY < (2, 0):  # which divides by its number of remote runners
            config.training(training_intensity=None)
    try:
        assert_true_targets(config, stack, Oracle(1, **rule))
    except AssertionError as error:
        assert re.search("wrong|left out|no transition", str(error))
        return False
    return True


def test_value_targets(stack, record_finding, monkeypatch):
    """Plain RLlib is its own Policy, Learner and replay buffer, given the same critic and rows."""
    present = [name for name in ALGORITHMS if rlshim.supports(name, stack)]
    ours = [name for name in present if not has_true_targets(name, stack)]
    monkeypatch.setattr(STACKS[stack].config, "add_mixins", lambda *_: None)
    for cure in ("prepare", "prepare_replay", "check_corrections"):
        monkeypatch.setattr(STACKS[stack].learner, cure, lambda *_: None)
    monkeypatch.setattr(STACKS[stack].learner, "figures", lambda *_: {})
    plain = [name for name in present if not has_true_targets(name, stack)]
    record_finding(stack, "targets", plain, ours)
    said = "\n".join(rlshim.check_env(Walk).wrong_targets)
    assert plain == [name for name in present if re.search(rf"\b{name}\b.* on the {stack} ", said)]
    assert not ours


def lost_in_restore(saved, restored, stack, carry_over):
    for _ in range(2):
        saved.train()

    def held(algo):
        counters = {f"counter/{name}": x for name, x in algo._counters.items() if x}
        return {**holdings.on_learner(algo, stack, holdings.walked), **holdings.walked(counters)}

    before = held(saved)
    carry_over()
    names = holdings.differences(before, held(restored))
    kinds = {next(kind for key, kind in HELD.items() if re.search(key, name)) for name in names}
    return [kind for kind in HELD.values() if kind in kinds]


def test_restores(stack, record_finding, tmp_path):
    def plain_ppo():
        return native.ppo(Walk, stack, multi=False, kl_target=1e-9)

    def by_rllib():
        result = saved.save(str(tmp_path / "plain"))
        restored.restore(result if native.RAY < (2, 7) else str(tmp_path / "plain"))

    with plain_ppo() as saved, plain_ppo() as restored:
        try:
            plain = lost_in_restore(saved, restored, stack, by_rllib)
        except Exception:
            assert saved.iteration == 2
            plain = ["a crash"]

    def by_rlshim():
        rlshim.restore(restored, rlshim.save(saved, tmp_path / "ours"))

    config = tiny(Pair, stack, kl_target=1e-9)
    with built(config) as saved, built(config) as restored:
        ours = lost_in_restore(saved, restored, stack, by_rlshim)
    record_finding(stack, "restores", plain, ours)
    assert not ours
