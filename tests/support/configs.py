"""Tiny configs in rlshim's spelling, and ways to look inside what they build."""

import time
import warnings

import numpy as np
import pytest

import rlshim
from rlshim._weights.portable import take_snapshot
from rlshim.errors import ConfigWarning
from tests.support import native


def tiny(env, stack, algorithm="PPO", **settings):
    """Skips the test, with rlshim's reason, where the release lacks the algorithm."""
    need(algorithm, stack)
    new = stack == "new"
    config = rlshim.AlgorithmConfig(algorithm).environment(env).api_stack(new, new)
    config.env_runners(num_env_runners=0, rollout_fragment_length=5).training(train_batch_size=20)
    config.rl_module(model_config={"fcnet_hiddens": [8]}).debugging(seed=0, log_sys_usage=False)
    config.debugging(logger_config={"type": "ray.tune.logger.NoopLogger"})  # no TensorBoard files
    config.reporting(min_time_s_per_iteration=0).debugging(log_level="ERROR")
    if algorithm == "PPO":
        config.training(minibatch_size=20, num_epochs=1)
    if algorithm in ("APPO", "IMPALA"):
        config.training(rollout_fragment_length=8, train_batch_size=16)
    if algorithm in ("DQN", "SAC"):
        config.training(num_steps_sampled_before_learning_starts=10, train_batch_size=8)
        config.reporting(min_sample_timesteps_per_iteration=20)
        config.training(replay_buffer_config={"capacity": 1000})
    return config.update_from_dict(settings)


def said_by(config):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        config.to_native()
    return [str(w.message) for w in said if w.category is ConfigWarning]


def need(feature, stack):
    support = rlshim.supports(feature, stack)
    if not support:
        pytest.skip(f"refused: {support.reason}")


def built(config):
    return native.stopping(config.build_algo())


def learner_of(algo):
    return algo.learner_group._learner


def ask_learner(algo, question):
    """On the new stack, wherever it runs."""
    group = algo.learner_group
    if group.is_local:
        return question(group._learner)
    return next(iter(group.foreach_learner(question))).get()


def network(algo, stack, policy_id):
    if stack == "old":
        return algo.get_policy(policy_id).model
    return (learner_of(algo) or native.sampler(algo)).module[policy_id]


def layer_widths(algo, stack, policy_id):
    parameters = network(algo, stack, policy_id).named_parameters()
    return {len(value) for name, value in parameters if name.endswith("bias")}


def learning_rates(algo, stack, policy_id):
    if stack == "old":
        optimizers = algo.get_policy(policy_id)._optimizers
    else:
        optimizers = [o for _, o in learner_of(algo).get_optimizers_for_module(policy_id)]
    return [round(float(optimizer.param_groups[0]["lr"]), 8) for optimizer in optimizers]


def updates_made(algo, stack, policy_id):
    """Adam counts its own steps."""

    def steps_of(optimizer):
        return max((int(state["step"]) for state in optimizer.state.values()), default=0)

    if stack == "old":
        return steps_of(algo.get_policy(policy_id)._optimizers[0])
    return ask_learner(algo, lambda x: steps_of(x.get_optimizers_for_module(policy_id)[0][1]))


def policies_of(algo):
    """On the old stack."""
    return [algo.get_policy(name) for name in list(native.sampler(algo).policy_map.keys())]


def scheduled_values(algo, stack, policy_id):
    """The learning rate, and the entropy coefficient if there is one."""
    if stack == "old":
        entropy = getattr(algo.get_policy(policy_id), "entropy_coeff", None)
        return learning_rates(algo, stack, policy_id)[0], entropy

    def read(learner):
        optimizer = learner.get_optimizers_for_module(policy_id)[0][1]
        schedules = getattr(learner, "entropy_coeff_schedulers_per_module", None)
        entropy = None if schedules is None else float(schedules[policy_id].get_current_value())
        return round(float(optimizer.param_groups[0]["lr"]), 8), entropy

    return ask_learner(algo, read)


def stack_name(algo):
    return "old" if getattr(algo, "learner_group", None) is None else "new"


def _same_weights(first, second):
    return all(np.array_equal(x, second[name]) for name, x in first.items())


def train_until_still(algo, policy_id, iterations=3):
    first, done = take_snapshot(algo, policy_id).tensors, 0
    while done < iterations or _same_weights(first, take_snapshot(algo, policy_id).tensors):
        assert done < 200, "the weights do not change"
        algo.train()
        done += 1
    wait_until_still(algo, policy_id)


def wait_until_still(algo, policy_id):
    """The thread of APPO and IMPALA learns on after train() has returned."""
    before = None
    while before is None or not _same_weights(before, take_snapshot(algo, policy_id).tensors):
        before = take_snapshot(algo, policy_id).tensors
        time.sleep(1)
