"""The table of behaviours against the real Ray of this environment.

Those that only a run can show are in test_table_trials.py. A new row needs one or the other.
"""

import importlib
import inspect
import os
from importlib import metadata

import numpy as np
import pytest
import ray
from packaging.version import Version

import rlshim
from rlshim._releases import settings
from rlshim._releases.profile import Behaviour, Profile, installed_profile
from rlshim._releases.rllib_names import algorithm_class, defaults_of, spelling_of
from rlshim._releases.support import ALGORITHMS, default_stack
from rlshim._releases.table import Span, select
from tests.releases.test_table_trials import TRIALS
from tests.support import native

PROFILE = installed_profile()
RLLIB = os.path.dirname(importlib.import_module("ray.rllib").__file__)


def has(path, text=""):
    """Whether a file of RLlib's exists and holds this text."""
    file = os.path.join(RLLIB, path)
    if not os.path.exists(file):
        return False
    with open(file, encoding="utf-8") as source:
        return text in source.read()


def count(path, text):
    with open(os.path.join(RLLIB, path), encoding="utf-8") as source:
        return source.read().count(text)


def simplex_refuses_concentration():
    from ray.rllib.utils.spaces.simplex import Simplex

    try:
        Simplex((3,), np.ones(3))
    except AssertionError:
        return True
    return False


def leaves_evaluation_running():
    return "eval" not in inspect.getsource(rlshim.PPOConfig().algo_class.cleanup)


class Counting(rlshim.Env):
    observation_space = action_space = rlshim.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {"t": 0}

    def step(self, action):
        self.t += 1
        return 0, 0.0, self.t == 9, False, {"t": self.t}


def infos_precede_actions():
    with native.ppo(Counting, "old", multi=False) as algo:
        batch = native.sampler(algo).sample().as_multi_agent().policy_batches["default_policy"]
        return batch["infos"][2]["t"] == 2


CONFIG, ALGORITHM = "algorithms/algorithm_config.py", "algorithms/algorithm.py"
NEW = has("env/multi_agent_env_runner.py")
PROBES = {
    "writes_logs": lambda: not has(ALGORITHM) or has(ALGORITHM, "logger_creator"),
    "five_value_step": lambda: has("env/multi_agent_env.py", "import gymnasium"),
    "needs_sorted_actions": lambda: has("utils/spaces/space_utils.py", "for k in space_.spaces:"),
    "appo_misses_kl": lambda: has(
        "execution/learner_thread.py", "self.outqueue.put((batch.count, learner_stats))"
    ),
    "common_info": lambda: has("env/multi_agent_env.py", '{"__common__"}'),
    "floats_agent_ids": lambda: (
        has("connectors/agent/view_requirement.py", "float(agent_id)")
        and not has(
            "evaluation/env_runner_v2.py",
            "SampleBatch.AGENT_INDEX: episode.agent_index(agent_id),\n                    },",
        )
    ),
    "trips_on_empty_fragment": lambda: (
        has("evaluation/env_runner_v2.py", "assert built_steps + ongoing_steps ==")
        and defaults_of("PPO").get("enable_connectors", True)
    ),
    "cut_keeps_idle_agents": lambda: has("env/multi_agent_episode.py", "orig_len_lb"),
    "cut_trips_on_idle_ending": lambda: (
        has("env/multi_agent_episode.py", "orig_len_lb")
        and has(
            "connectors/module_to_env/unbatch_to_individual_items.py",
            "agent_episodes[agent_id].is_done",
        )
    ),
    "vectorizes_multi_agent": lambda: NEW and not has(CONFIG, "env vectorization"),
    "restore_rebuilds_modules": lambda: (
        NEW and has("core/learner/learner.py", "MultiAgentRLModule.from_checkpoint")
    ),
    "multi_agent_lacks_sample_end": lambda: (
        NEW and not has("env/multi_agent_env_runner.py", "on_sample_end")
    ),
    "sequence_slices_lose_infos": lambda: (
        has("connectors/learner/add_columns_from_episodes_to_train_batch.py", "get_infos(")
        and count("policy/sample_batch.py", "infos = self.pop(SampleBatch.INFOS")
        > count("policy/sample_batch.py", "self[SampleBatch.INFOS] = infos")
    ),
    "appo_cannot_add_modules": lambda: has(
        "algorithms/appo/appo_learner.py", "super().add_module(module_id=module_id)"
    ),
    "old_stack": lambda: has("evaluation/rollout_worker.py") and has("policy/policy.py"),
    "new_stack": lambda: NEW,
    "hybrid_by_default": lambda: defaults_of("PPO").get("_enable_rl_module_api") is True,
    "api_stack_method": lambda: has(CONFIG, "def api_stack("),
    "config_objects": lambda: not isinstance(algorithm_class("PPO").get_default_config(), dict),
    "buffer_delays_learning": lambda: (
        has(ALGORITHM) and "learning_starts" in defaults_of("SAC")["replay_buffer_config"]
    ),
    "logs_steps_in_its_loop": lambda: (
        has("env/single_agent_env_runner.py", "NUM_ENV_STEPS_SAMPLED: self.num_envs")
        and not has("env/single_agent_env_runner.py", "def _increase_sampled_metrics")
    ),
    "sac_rate_settings": lambda: "actor_lr" in defaults_of("SAC"),
    "searches_buffer_type": lambda: has(ALGORITHM, '"EpisodeReplayBuffer" in'),
    "module_model_config": lambda: bool(
        {"_model_config", "_model_config_dict"} & set(defaults_of("PPO"))
    ),
    "default_model_config": lambda: has("core/rl_module/default_model_config.py"),
    "recurrence_per_policy": lambda: any(
        has(f"connectors/common/{name}.py", "_zero_padded_for_mid")
        for name in ("add_states_from_episodes_to_batch", "add_time_dim_to_batch_and_zero_pad")
    ),
    "learner_thread_spins": lambda: has(
        "algorithms/impala/impala_learner.py", "_in_queue.sample()"
    ),
    "replays_in_execution_plan": lambda: (
        has("agents/dqn/dqn.py", "def execution_plan")
        and not has("agents/dqn/dqn.py", "def training_iteration")
    ),
    "intensity_sets_samples": lambda: has(
        "algorithms/dqn/dqn.py", "return [int(np.round(1 / sample_and_train_weight)), 1]"
    ),
    "discrete_sac": lambda: has("algorithms/sac/sac_catalog.py", "Discrete"),
    "evaluation_function_counts": lambda: has(ALGORITHM, "Tuple[ResultDict, int, int]"),
    "infos_precede_actions": infos_precede_actions,
    "actors_run_any_function": lambda: has("../actor.py", "__ray_call__"),
    "vector_modes_in_capitals": lambda: has(
        "algorithms/algorithm_config.py", "VectorizeMode.__members__.keys()"
    ),
    "saves_into_given_folder": lambda: has("../tune/trainable/trainable.py", "_TrainingResult"),
    "local_mode": lambda: not has("../_private/worker.py", "`local_mode` is no longer supported"),
    "env_runner_groups": lambda: has(ALGORITHM, "eval_env_runner_group"),
    "evaluates_only_async": lambda: NEW and "enable_async_evaluation" in defaults_of("PPO"),
    "checkpoint_holds_config": lambda: has(ALGORITHM, "def from_checkpoint("),
    "connects_policies": lambda: has("connectors/registry.py"),
    "ppo_selects_policies_once": lambda: has("agents/ppo/ppo.py", "(workers.trainable_policies())"),
    "evaluates_in_each_step": lambda: has("agents/trainer.py", "def step_attempt("),
    "leaves_evaluation_running": leaves_evaluation_running,
    "simplex_refuses_concentration": simplex_refuses_concentration,
}


def test_this_environment_holds_the_ray_of_its_name():
    name = os.environ.get("TOX_ENV_NAME", "")
    if "ray" not in name:
        pytest.skip("not run by tox")
    assert Version(ray.__version__) == Version(select(name[name.index("ray") :]).version)
    if native.RAY < (2, 0):
        assert metadata.version("gym") == "0.21.0"


def test_every_behaviour_is_as_the_table_says(local_ray):
    named = {name for name, value in vars(Profile).items() if isinstance(value, Behaviour)}
    assert named == set(PROBES) | set(TRIALS)
    assert {name: bool(probe()) for name, probe in PROBES.items()} == {
        n: getattr(PROFILE, n) for n in PROBES
    }


def test_tunes_arguments_are_spelt_as_the_table_says():
    assert has("../tune/tune.py", spelling_of(PROFILE, "tune_storage"))


def test_every_spelling_is_the_one_that_this_release_has():
    keys = {key for name in ("PPO", "IMPALA", "DQN", "SAC") for key in defaults_of(name)}
    for name, spellings in ((n, x.keys) for n, x in settings.SETTINGS.items() if x.keys):
        if {name, *spellings.values()} & keys and name not in (
            "learner_class",
            "rl_module_spec",
            "is_atari",
        ):
            assert (
                settings.native_key(PROFILE, name) in keys
                or name == "num_steps_sampled_before_learning_starts"
            ), name


def test_algorithms_and_default_stacks():
    package = "algorithms" if has(ALGORITHM) else "agents"
    registered = importlib.import_module(f"ray.rllib.{package}.registry").ALGORITHMS
    claimed = {
        name for name, spans in ALGORITHMS.items() if native.RAY in Span(f"{spans.old},{spans.new}")
    }
    assert claimed <= set(registered)
    for name in ("PPO", "APPO", "IMPALA", "DQN", "SAC"):
        is_new = bool(defaults_of(name).get("enable_env_runner_and_connector_v2"))
        assert default_stack(PROFILE, name) == ("new" if is_new else "old")
