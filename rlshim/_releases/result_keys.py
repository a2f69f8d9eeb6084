"""The keys under which releases report the same number. Each tuple has the newest first."""

from __future__ import annotations

SAMPLING = ("env_runners", "env_runner_results", "sampler_results")
EVALUATION = ("evaluation", "evaluation_results")
LEARNING = ("learners", "learner_results")
EPISODE_COUNT = ("episodes_this_iter", "num_episodes")
LIFETIME_STEPS = "num_env_steps_sampled_lifetime"
STEPS = "num_env_steps_sampled"  # for the lifetime on the old stack, and one iteration on the new
AGENT_STEPS = "num_agent_steps_sampled"
ITERATION_STEPS = "num_env_steps_sampled_this_iter"
OLDEST_STEPS = "timesteps_total"
ALL_POLICIES = "__all"  # starts the key of the learner's metrics over all policies
TOTAL_LOSS = "total_loss"
SAC_LOSSES = ("actor_loss", "critic_loss", "alpha_loss")

# RLlib's name for a metric: the name that `Metrics` has for it.
METRIC_NAMES = {
    OLDEST_STEPS: "env_steps_lifetime",
    LIFETIME_STEPS: "env_steps_lifetime",
    STEPS: "env_steps_lifetime",
    "custom_metrics": "custom",
    **{f"episode_reward_{x}": f"episode_return_{x}" for x in ("mean", "min", "max")},
    "policy_reward_mean": "policy_return_mean",
}

# Names that scripts and Tune's status table read, and that some releases' results lack.
EXPECTED_BY_TUNE = (
    *("episode_reward_mean", "env_runners/episode_return_mean", OLDEST_STEPS, LIFETIME_STEPS),
)
