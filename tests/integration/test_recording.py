"""What `output` writes, read with pyarrow alone and compared with the env's own rules."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as parquet
import pytest
import torch

import rlshim
from rlshim import metrics
from tests.support import target_oracle as oracle
from tests.support.configs import built, need, tiny
from tests.support.experts import LENGTH, Dial, Duet, best_of_duet
from tests.support.fixed_critic import Alone, Crowd
from tests.support.simulators import NextStep, Returning

pytestmark = pytest.mark.usefixtures("local_ray")


def rows_in(folder):
    return [
        row for x in sorted(folder.rglob("*.parquet")) for row in parquet.read_table(x).to_pylist()
    ]


def assert_true_lives(rows, agents):
    """Returns how many have ended."""
    lives = defaultdict(list)
    for row in rows:
        lives[row["eps_id"], row["agent_id"], row["life"]].append(row)
    for own in lives.values():
        episode, agent, _ = map(int, own[0]["obs"])
        life = oracle.lives(episode, agents)[agent]
        shown, ends = (
            [*life.turns, life.end if life.sees_end else life.turns[-1]],
            [*life.turns[1:], life.end],
        )
        assert [row["t"] for row in own] == list(range(len(own)))
        for t, row in enumerate(own):
            assert [row["obs"], row["new_obs"]] == [[episode, agent, x] for x in shown[t : t + 2]]
            earned = sum(oracle.reward(episode, agent, x + 1) for x in range(shown[t], ends[t]))
            assert row["rewards"] == pytest.approx(earned)
            is_last = t == len(life.turns) - 1
            assert row["terminateds"] == (is_last and life.terminates)
            assert row["truncateds"] == (is_last and not life.terminates)
    return sum(own[-1]["terminateds"] or own[-1]["truncateds"] for own in lives.values())


def assert_true_logps(rows, algo):
    actor = rlshim.Actor(algo, rows[0]["policy_id"])
    for row in rows:
        chances = actor.predict(np.float32(row["obs"])).probabilities
        assert row["action_logp"] == pytest.approx(np.log(chances[row["actions"]]), abs=1e-4)


def unlearning(env, stack, **settings):
    """Its choices are far from even, and stay as they are."""
    return tiny(env, stack, lr=0.0, network=Biased, **settings)


class Biased(rlshim.Network):
    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor([1.0, -1.0]))

    def forward(self, obs):
        return obs.sum(-1, True).sin() * self.scale, obs[..., 0] * 0 + self.scale[0]


@pytest.mark.parametrize("env", [Alone, Crowd, Returning, NextStep])
def test_the_rows_on_disk_are_what_the_env_did(env, stack, tmp_path):
    config = unlearning(env, stack, output=tmp_path, train_batch_size=30)
    with built(config.evaluation(evaluation_interval=1, evaluation_duration=1)) as algo:
        steps = sum(metrics(algo.train()).env_steps_this_iter for _ in range(3))
        finished = rows_in(tmp_path)
        assert_true_logps(finished, algo)
    rows = rows_in(tmp_path)
    assert assert_true_lives(rows, 3 if env is Crowd else 1) > 8
    assert len(rows) >= len(finished) > 0.8 * steps
    if env in (Alone, NextStep):
        assert len(finished) == steps


@pytest.mark.thorough(also_on_newest=True)
def test_with_a_remote_runner_several_envs_and_a_scripted_policy(stack, tmp_path):
    policies = {"main": None, "by rule": lambda observation: int(observation[2]) % 2}
    config = unlearning(Crowd, stack, num_env_runners=1, policies=policies)
    config.multi_agent(policy_mapping_fn=lambda agent: "by rule" if agent == "0" else "main")
    config.env_runners(num_envs_per_env_runner=1 + bool(rlshim.supports("vector_envs", stack)))
    with built(
        config.offline_data(output=f"file://{tmp_path}", output_max_rows_per_file=7)
    ) as algo:
        for _ in range(3):
            algo.train()
        assert_true_logps(rows_in(tmp_path / "main"), algo)
    assert assert_true_lives(rows_in(tmp_path), 3) > 20
    assert max(parquet.read_metadata(x).num_rows for x in tmp_path.rglob("*.parquet")) == 7
    scripted = rows_in(tmp_path / "by%20rule")
    assert {(x["agent_id"], x["policy_id"], x["action_logp"]) for x in scripted} == {
        ("0", "by rule", None)
    }
    assert all(row["actions"] == row["obs"][2] % 2 for row in scripted)


@pytest.mark.parametrize("env", [Crowd, NextStep])
def test_evaluate_records_its_episodes(env, stack, tmp_path):
    with built(unlearning(env, stack, train_batch_size=30)) as algo:
        rlshim.evaluate(algo, 4, explore=True, output=tmp_path / "explored")
        rlshim.evaluate(algo, 1, output=tmp_path / "greedy")
        rows, agents = rows_in(tmp_path / "explored"), 3 if env is Crowd else 1
        assert_true_logps(rows, algo)
    assert assert_true_lives(rows, agents) == 4 * agents
    assert {row["action_logp"] for row in rows_in(tmp_path / "greedy")} == {0}


def test_q_values_give_no_log_probability(stack, tmp_path):
    need("DQN", stack)
    with built(tiny(Alone, stack, "DQN", output=str(tmp_path))) as algo:
        steps = metrics(algo.train()).env_steps_this_iter
        assert [row["action_logp"] for row in rows_in(tmp_path)] == [None] * steps


def test_the_columns_and_metadata_are_the_documented_ones(tmp_path):
    rlshim.record(Duet, best_of_duet, tmp_path, episodes=2)
    tables = sorted(
        map(parquet.read_table, tmp_path.rglob("*.parquet")), key=lambda x: x.num_columns
    )
    common = {"eps_id", "agent_id", "life", "t", "policy_id", "rewards", "action_logp"}
    common |= {"terminateds", "truncateds"}
    assert [set(table.column_names) - common for table in tables] == [
        {"obs", "new_obs", "actions", "action_mask", "new_action_mask"},
        {"obs/sign", "obs/time", "new_obs/sign", "new_obs/time", "actions/echo", "actions/setting"},
    ]
    for picker, tuner in zip(*(table.to_pylist() for table in tables)):
        assert picker["action_mask"] == [int(card != picker["obs"]) for card in range(4)]
        assert tuner["actions/setting"] == [2 + 3 * tuner["obs/sign"]]
    header = json.loads(tables[0].schema.metadata[b"rlshim"])
    assert (header["format"], header["action_mask_key"]) == (1, "action_mask")
    assert header["observation_space"]["choices"] == [4]
    assert [table.num_rows for table in tables] == [2 * LENGTH] * 2


def test_a_recording_that_fails_keeps_its_finished_episodes(tmp_path):
    calls = iter(range(2 * LENGTH + 1))
    with pytest.raises(StopIteration):
        rlshim.record(Dial, lambda observation: np.float32([next(calls) % 10]), tmp_path)
    assert [row["actions"] for row in rows_in(tmp_path)] == [[x % 10] for x in range(11)]


def test_evaluation_alone_may_be_recorded_in_the_log_folder(stack):
    config = tiny(Dial, stack).evaluation(
        evaluation_duration=2, evaluation_config={"output": "logdir"}
    )
    with built(config) as algo:
        algo.train()
        algo.evaluate()
        rows = rows_in(Path(algo.logdir))
    assert [row["t"] for row in rows] == [*range(LENGTH)] * 2
