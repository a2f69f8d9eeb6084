"""Lets a RolloutWorker take its batches from rlshim, in place of its own sampler."""

from __future__ import annotations

from typing import Any, Iterator

import numpy as np
import tree
from ray.rllib.evaluation.metrics import RolloutMetrics
from ray.rllib.models import ModelCatalog
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from rlshim._codecs.actions import unsquashed
from rlshim._releases.members import has, name_of, owner_named
from rlshim._releases.rllib_names import TIME_LIMIT
from rlshim._releases.settings import DEFAULT_POLICY, native_key
from rlshim._settings.context import PROFILE
from rlshim._stacks.interface import Decision, Piece, PieceSource, RunnerModel, SamplingApi
from rlshim._stacks.mixing import add_mixin
from rlshim._stacks.old.rewards import raw_trajectory, rewriter_in
from rlshim._stacks.old.runner import OLD_RUNNER
from rlshim._stacks.state import runner_state
from rlshim._types import ONLY_AGENT, AgentID, Array, Batch, EnvRunner, RLlibEpisode, Settings
from rlshim.errors import UnsupportedError


class OldSampling(SamplingApi):
    def serve(self, runner: EnvRunner, source: PieceSource) -> None:
        runner_state(runner).source = source
        add_mixin(_WorkerMixin, runner)

    def envs_wanted(self, runner: EnvRunner) -> int:
        return OLD_RUNNER.setting(runner, native_key(PROFILE, "num_envs_per_env_runner"))

    def model(self, runner: EnvRunner, policy_id: str) -> RunnerModel:
        return _Model(runner, policy_id)

    def agent_key(self, episode: RLlibEpisode, agent: AgentID) -> AgentID:
        return 0 if episode is None or agent == ONLY_AGENT else episode._agent_to_index.get(agent)

    def log_probabilities(self, samples: Batch) -> Iterator[tuple[str, AgentID, Array]]:
        for rows in getattr(samples, "policy_batches", {None: samples}).values():
            if len(rows):
                is_known = "action_logp" in rows and "q_values" not in rows
                logps = rows["action_logp"] if is_known else np.full(len(rows), np.nan)
                names = np.stack([rows["eps_id"], rows["agent_index"]], 1)
                edges = np.flatnonzero((names[1:] != names[:-1]).any(1)) + 1
                for first, own in zip([0, *edges], np.split(logps, edges)):
                    yield str(rows["eps_id"][first]), int(rows["agent_index"][first]), own


class _WorkerMixin:
    """A worker makes its env first, and then assigns its sampler with no method that could be hooked."""

    def __setattr__(self, name: str, value: object) -> None:
        is_sampler = name == "sampler" and value is not None
        super().__setattr__(name, _Sampler(self) if is_sampler else value)


class _Model(RunnerModel):
    def __init__(self, worker: EnvRunner, policy_id: str) -> None:
        self._policy = policy = worker.policy_map[policy_id]
        space, config = OLD_RUNNER.spaces(worker, policy_id)[0], policy.config
        preprocessor = ModelCatalog.get_preprocessor_for_space(space, config["model"])
        is_needed = type(preprocessor).__name__ != "NoPreprocessor"
        is_on = is_needed and not config.get("_disable_preprocessor_api")
        self._transform = preprocessor.transform if is_on else None
        self._filter = OLD_RUNNER.filters(worker, policy_id).get(None)
        self._first = [np.asarray(part) for part in policy.get_initial_state()]
        for name, view in policy.model.view_requirements.items():
            is_plain = name == "obs" or name.startswith("state_")
            if view.used_for_compute_actions and not (is_plain and view.shift_from is None):
                raise UnsupportedError(
                    f"The model of policy {policy_id!r} asks for {name!r} from earlier steps, "
                    "which only RLlib's sampler of single envs gives. Use the default network."
                )

    def prepare(self, observation: Any, update: bool) -> Any:
        if self._transform:
            observation = self._transform(observation)
        return self._filter(observation, update=update) if self._filter else observation

    def initial_state(self) -> Any:
        return self._first

    def decide(self, observations: list[Any], states: Any, explore: bool) -> Decision:
        policy = self._policy
        actions, states, outputs = policy.compute_actions(
            _stacked(observations), states, explore=explore, timestep=policy.global_timestep
        )
        for_env = actions
        if policy.config["normalize_actions"]:
            for_env = unsquashed(actions, policy.action_space_struct)
        return Decision(actions, outputs, list(states), for_env)


class _Sampler:
    def __init__(self, worker: EnvRunner) -> None:
        self._worker, self._pieces = worker, 0
        self._metrics: list[RolloutMetrics] = []

    def _setting(self, name: str) -> Any:
        return OLD_RUNNER.setting(self._worker, name)

    def next(self) -> Batch:
        worker = self._worker
        steps = getattr(worker, name_of("RolloutWorker.total_rollout_fragment_length"))
        episodes = 1 if self._setting("batch_mode") == "complete_episodes" else None
        pieces = runner_state(worker).sample(steps, episodes, self._setting("explore"))
        batches: dict[str, list[Batch]] = {}
        for piece in pieces:
            batches.setdefault(piece.policy_id, []).append(self._batch(piece))
            if piece.whole is not None:
                self._metrics.append(_metrics_of(piece.whole))
        joined = {name: _concatenated(own) for name, own in batches.items()}
        whole = MultiAgentBatch if PROFILE.five_value_step else MultiAgentBatch.wrap_as_needed
        return whole(joined, sum(map(len, pieces)))  # as the release's own sampler gives it

    def get_metrics(self) -> list[RolloutMetrics]:
        taken, self._metrics = self._metrics, []
        return taken

    def _batch(self, piece: Piece) -> Batch:
        policy, rows = self._worker.policy_map[piece.policy_id], len(piece)
        views, seen = policy.view_requirements, _stacked(piece.observations)
        self._pieces += 1
        rewards, limit = np.array(piece.rewards, np.float32), self._setting("clip_rewards")
        if limit:
            rewards = np.sign(rewards) if limit is True else np.clip(rewards, -limit, limit)
        columns = {
            **{name: column for name, column in piece.outputs.items() if name in views},
            **_endings(piece),
            **_states(piece, policy.config["model"]["max_seq_len"]),
            "obs": _cut(seen, slice(-1)),
            "new_obs": _cut(seen, slice(1, None)),
            "actions": _actions(piece, policy.config),
            "rewards": rewards,
            "eps_id": np.full(rows, piece.episode),
            "unroll_id": np.full(rows, self._pieces),
            "agent_index": np.zeros(rows, int),
            "t": np.arange(piece.start, piece.start + rows),
        }
        batch = SampleBatch(columns)
        if piece.states[0]:
            batch.max_seq_len = policy.config["model"]["max_seq_len"]
        rewrite = rewriter_in(self._worker)
        if rewrite:
            place = str(piece.episode), ONLY_AGENT, piece.policy_id
            batch["rewards"] = rewrite(raw_trajectory(batch, *place, list(batch["infos"])), [])
        batch = policy.postprocess_trajectory(batch, {}, None)
        batch.set_get_interceptor(None)
        for name in [name for name in batch if name in views and not views[name].used_for_training]:
            del batch[name]
        return batch


def _stacked(rows: list[Any]) -> Any:
    if tree.is_nested(rows[0]):
        return tree.map_structure(lambda *leaves: _stacked(list(leaves)), *rows)
    array = np.array(rows)
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _cut(column: Any, rows: slice) -> Any:
    """A copy, since `n_step` writes into it."""
    if isinstance(column, np.ndarray):
        return column[rows].copy()
    return tree.map_structure(lambda leaf: leaf[rows].copy(), column)


def _concatenated(batches: list[Batch]) -> Batch:
    if has("sample_batch.concat_samples"):
        return owner_named("sample_batch").concat_samples(batches)
    return SampleBatch.concat_samples(batches)


def _actions(piece: Piece, config: Settings) -> Any:
    if isinstance(piece.actions, np.ndarray) or config.get("_disable_action_flattening"):
        return piece.actions
    leaves = [leaf.reshape(len(piece), -1) for leaf in tree.flatten(piece.actions)]
    return np.concatenate(leaves, 1, dtype=np.float32)


def _endings(piece: Piece) -> Settings:
    is_last, infos = np.arange(len(piece), 0, -1) == 1, np.array(piece.infos[1:])
    if PROFILE.five_value_step:
        flags = {"terminateds": is_last & piece.terminated, "truncateds": is_last & piece.truncated}
        return {**flags, "infos": infos}
    if piece.truncated or TIME_LIMIT in infos[-1]:
        infos[-1] = {**infos[-1], TIME_LIMIT: piece.truncated}
    return {"dones": is_last & (piece.terminated or piece.truncated), "infos": infos}


def _states(piece: Piece, longest: int) -> Settings:
    before, after = piece.states
    if not before:
        return {}
    return {
        **{f"state_in_{i}": part[::longest] for i, part in enumerate(before)},
        **{f"state_out_{i}": part for i, part in enumerate(after)},
        "seq_lens": np.diff([*range(0, len(piece), longest), len(piece)]),
    }


def _metrics_of(whole: Any) -> RolloutMetrics:
    earned = whole.get_return()
    notes = {"custom_metrics": whole.custom_metrics, "hist_data": whole._hist_data}
    return RolloutMetrics(whole.length, earned, {(ONLY_AGENT, DEFAULT_POLICY): earned}, **notes)
