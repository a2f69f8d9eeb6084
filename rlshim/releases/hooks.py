"""The hooks of today's `callbacks()`, and what RLlib's own callback class has called each."""

from __future__ import annotations

# today's name: the names that may stand for it, of which the first that a release has counts
HOOKS: dict[str, tuple[str, ...]] = {
    name: (name, *older)
    for name, *older in map(
        str.split,
        (
            "on_episode_created",
            "on_episode_start",
            "on_episode_step",
            "on_episode_end",
            "on_sample_end",
            "on_environment_created on_sub_environment_created",
            "on_algorithm_init on_trainer_init",
            "on_train_result",
            "on_evaluate_start",
            "on_evaluate_end",
            "on_checkpoint_loaded",
            "on_env_runners_recreated on_workers_recreated",
            "on_evaluate_offline_start",
            "on_evaluate_offline_end",
            "on_offline_eval_runners_recreated",
        ),
    )
}
# today's name of a hook's keyword: its older ones
KEYWORDS = {
    "algorithm": ("trainer",),
    "env_runner": ("worker",),
    "env_runner_group": ("worker_set",),
    "env_runner_indices": ("worker_ids",),
}
