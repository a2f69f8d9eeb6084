"""What a type checker knows of a built algorithm. Its class is RLlib's, and differs by release."""

from __future__ import annotations

from typing import Any, Protocol

from rlshim._types import Json


class BuiltAlgorithm(Protocol):
    iteration: int
    logdir: str
    config: Any
    callbacks: Any
    # Which of these there are depends on the release and the API stack.
    env_runner: Any
    env_runner_group: Any
    eval_env_runner: Any
    eval_env_runner_group: Any
    workers: Any
    evaluation_workers: Any
    learner_group: Any
    local_replay_buffer: Any
    metrics: Any
    env_creator: Any
    add_module: Any
    add_policy: Any
    remove_module: Any
    remove_policy: Any
    compute_actions: Any
    compute_single_action: Any
    export_policy_model: Any
    get_module: Any
    get_policy: Any
    get_state: Any
    set_state: Any
    get_weights: Any
    set_weights: Any
    restore_from_path: Any
    save_to_path: Any

    def train(self) -> Json: ...

    def evaluate(self) -> Json: ...

    def save(self, checkpoint_dir: Any = None) -> Any: ...

    def restore(self, checkpoint_path: Any) -> None: ...

    def stop(self) -> None: ...
