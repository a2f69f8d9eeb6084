"""What each algorithm teaches a fixed critic, row by row, against the oracle."""

import random

import pytest

import rlshim
from rlshim import metrics
from rlshim._releases.profile import installed_profile
from tests.support import disguises, fixed_critic, native
from tests.support.configs import built, tiny
from tests.support.fixed_critic import EPISODES_PER_ENV, Alone, CountingCritic, Critic, Crowd
from tests.support.target_oracle import GAMMA, Oracle

pytestmark = pytest.mark.usefixtures("local_ray")
ALGORITHMS = ["PPO", "APPO", "IMPALA", "DQN", "SAC"]
REPLAYING = ("DQN", "SAC")


def with_fixed_critic(env, stack, algorithm, seed=0, **settings):
    config = tiny(env, stack, algorithm, gamma=GAMMA, env_config={"seed": seed})
    if algorithm == "SAC":  # with no temperature, its soft values are plain ones
        config.environment(env_config={"continuous": True})
        config.training(initial_alpha=1e-12, lr=1e-12)
    else:
        config.rl_module(network=Critic, network_config={"q": algorithm == "DQN"})
    if algorithm not in REPLAYING:  # the oracle reads each target from the size of a gradient
        config.training(normalize_values=False)
    if algorithm in REPLAYING:
        config.training(prioritized_replay=False, train_batch_size=64, training_intensity=20)
    elif algorithm == "PPO":
        config.training(minibatch_size=8, vf_clip_param=float("inf"))
    else:
        config.reporting(min_sample_timesteps_per_iteration=16)
    if algorithm == "APPO" and stack == "new" and native.RAY >= (2, 40):  # or it drops batches
        config.training(circular_buffer_num_batches=1, circular_buffer_iterations_per_batch=1)
    return config.update_from_dict(settings)


def taught(algo, config, stack, steps=80):
    fixed_critic.take_updates(algo)
    if config.algorithm == "SAC":
        fixed_critic.fix_the_critics_of_sac(algo, stack)
    updates, sampled = [], 0
    for _ in range(300):
        sampled += metrics(algo.train()).env_steps_this_iter
        if config.algorithm in ("APPO", "IMPALA") or sampled >= steps:
            updates += fixed_critic.take_updates(algo)
        if sampled >= steps and len(updates) > 2:
            return updates
    raise AssertionError("it does not learn")


def assert_true_targets(config, stack, oracle, algo=None, *, is_complete=True, under_way=1):
    """Returns the steps that the targets span."""
    if algo is None:
        with built(config) as algo:
            return assert_true_targets(
                config, stack, oracle, algo, is_complete=is_complete, under_way=under_way
            )
    rows = [row for update in taught(algo, config, stack) for row in oracle.check(update)]
    learnt = {row for row, _ in rows}
    assert len(learnt) > 20
    if is_complete:
        assert not left_out(learnt, oracle, config.algorithm in REPLAYING, under_way), (
            "rows are left out"
        )
    return [steps for _, steps in rows]


def left_out(learnt, oracle, replays, under_way):
    """Of each env's episodes, the first and the last few may be under way or seldom drawn."""
    missing = set()
    for env in {row[0] // EPISODES_PER_ENV for row in learnt}:
        rows = [row for row in learnt if row[0] // EPISODES_PER_ENV == env]
        # A learner's thread may be between two policies of a batch that spans several episodes.
        latest = {agent: episode for episode, agent, _ in sorted(rows)}
        episodes = sorted({row[0] for row in rows if row[0] <= min(latest.values())})
        for episode in episodes[:2] if replays else episodes[1:-under_way]:
            missing |= oracle.rows_of(episode) - learnt
    return missing


def lookahead(algorithm):
    """The settings, and the oracle's words for them."""
    if algorithm in REPLAYING:
        return {"n_step": 3}, {"longest": 3}
    return ({}, {}) if algorithm == "IMPALA" else ({"lambda_": 0.6},) * 2


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_targets_follow_the_rule(algorithm, stack, env=Crowd):
    """`test_findings.py` has the same for one agent."""
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(env, stack, algorithm, **settings)
    assert max(assert_true_targets(config, stack, Oracle(env.AGENTS, **rule))) >= 3


@pytest.mark.parametrize("env", [disguises.Disguised, disguises.Wrapped, disguises.grouped])
@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA", "DQN"])
def test_respawns_late_rewards_wrappers_and_groups_change_no_target(algorithm, env, stack):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(env, stack, algorithm, network=disguises.CriticOfParts, **settings)
    assert_true_targets(config, stack, Oracle(3, **rule))


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_in_whole_episodes_no_target_ends_early(algorithm, stack):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(Crowd, stack, algorithm, batch_mode="complete_episodes", **settings)
    assert_true_targets(config, stack, Oracle(3, cuts=False, **rule))


@pytest.mark.parametrize("env", [Alone, Crowd])
@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA"])
def test_a_recurrent_critic_bootstraps_from_its_agents_memory(algorithm, env, stack):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(env, stack, algorithm, network=CountingCritic, **settings)
    config.rl_module(model_config={"max_seq_len": 4})
    if algorithm != "PPO" and stack == "new" and not installed_profile().recurrent_vtrace:
        with pytest.raises(rlshim.errors.UnsupportedError, match='api_stack."old"'):
            config.build_algo()
        return
    assert_true_targets(config, stack, Oracle(env.AGENTS, memory=True, **rule))


def test_a_central_critic_bootstraps_from_the_next_state(stack):
    config = with_fixed_critic(Crowd, stack, "PPO", centralized_critic=True, lambda_=0.9)
    assert_true_targets(config, stack, Oracle(3, lambda_=0.9, state=True))


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.boundary)])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_targets_hold_for_any_fragments_envs_and_policies(algorithm, seed, stack):
    chance = random.Random(f"{algorithm} {seed} {native.RAY}")
    env, fragment = chance.choice([Alone, Crowd, Crowd]), chance.choice([1, 2, 3, 5, 7, 12])
    envs = chance.choice([1, 2]) if env is Alone or stack == "old" or native.RAY >= (2, 43) else 1
    settings, rule = {"rollout_fragment_length": fragment, "num_envs_per_env_runner": envs}, {}
    if algorithm in REPLAYING:
        settings["n_step"] = rule["longest"] = min(chance.choice([1, 2, 4]), fragment)
    else:
        settings["train_batch_size"] = fragment * envs * -(-16 // (fragment * envs))
    if algorithm in ("PPO", "APPO"):
        settings["lambda_"] = rule["lambda_"] = chance.choice([0.0, 0.5, 0.95, 1.0])
    if env is Crowd and chance.random() < 0.5:
        settings.update(policies={"0", "others"}, policy_mapping_fn=first_and_others)
    config = with_fixed_critic(env, stack, algorithm, seed, **settings)
    assert_true_targets(config, stack, Oracle(env.AGENTS, **rule))


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA"])
def test_a_policys_own_gamma_and_lambda_overrule_the_common_ones(algorithm, stack):
    own, rule = lookahead(algorithm)
    policies = {name: {"gamma": GAMMA, **own} for name in ("0", "others")}
    config = with_fixed_critic(Crowd, stack, algorithm, gamma=0.2, policies=policies)
    config.multi_agent(policy_mapping_fn=first_and_others)
    assert_true_targets(config, stack, Oracle(3, **rule))


@pytest.mark.boundary
def test_a_horizon_bootstraps(stack):
    config = with_fixed_critic(Alone, stack, "PPO", horizon=3, batch_mode="complete_episodes")
    assert_true_targets(config, stack, Oracle(1, cuts=False, horizon=3))


@pytest.mark.parametrize(("algorithm", "setting"), [("PPO", "use_gae"), ("APPO", "vtrace")])
def test_the_old_stacks_plainer_targets_follow_the_rule(algorithm, setting):
    config = with_fixed_critic(Crowd, "old", algorithm, **{setting: False})
    if setting == "use_gae":
        config.env_runners(batch_mode="complete_episodes")
    elif native.RAY >= (2, 7):
        pytest.skip("refused: RLlib has no APPO without V-trace")
    assert_true_targets(config, "old", Oracle(3))


@pytest.mark.thorough
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_targets_hold_with_a_remote_runner_and_evaluation_after_a_restore(
    algorithm, stack, tmp_path
):
    settings, rule = lookahead(algorithm)
    config = with_fixed_critic(Crowd, stack, algorithm, num_env_runners=1, **settings)
    with built(config.evaluation(evaluation_interval=3, evaluation_duration=1)) as algo:
        algo.train()
        path = rlshim.save(algo, tmp_path)
    with native.stopping(rlshim.from_checkpoint(path)) as algo:
        assert_true_targets(config, stack, Oracle(3, **rule), algo, is_complete=False)


def first_and_others(agent_id):
    return "0" if agent_id == "0" else "others"
