"""`evaluate`: whole episodes in this process, with the live weights."""

from __future__ import annotations

import contextlib
import os
import sys
import uuid
from typing import Any, Callable, Iterator, Mapping

import torch
from ray.rllib.env.env_context import EnvContext

from rlshim.acting.actor import Actor
from rlshim.algo.video import Video
from rlshim.checkpoints.league import league_of
from rlshim.envs.creation import create
from rlshim.envs.source.declarations import ALL
from rlshim.envs.source.dialects import ONLY_AGENT, MultiAgentDialect
from rlshim.envs.source.recognition import dialect_of
from rlshim.envs.view.base import View
from rlshim.envs.view.config import ViewConfig
from rlshim.envs.view.multi_agent import MultiAgentView
from rlshim.envs.view.older_forms import FIVE_VALUES
from rlshim.envs.view.single_agent import SingleAgentView
from rlshim.errors import ConfigError
from rlshim.policies.mapping import EpisodeCast, PolicyMapping, own_chance
from rlshim.results.callbacks import Episode
from rlshim.results.episodes import EpisodeRecorder
from rlshim.results.logger import reduced
from rlshim.results.metrics import Metrics, metrics
from rlshim.results.recorder import recorder_of
from rlshim.results.setup import CallbackSetup
from rlshim.results.summaries import SECTION, summarise
from rlshim.settings import names
from rlshim.settings.context import BuildContext
from rlshim.settings.values import cleaned
from rlshim.spaces.codecs import Codec
from rlshim.stacks import Algorithm, stack_of
from rlshim.stacks.journal import journal_of

_BAR = 30


def evaluate(
    algo: Algorithm,
    episodes: int = 10,
    env_config: Mapping[str, Any] | None = None,
    policy_mapping_fn: Callable[..., str] | None = None,
    explore: bool = False,
    seed: int | None = None,
    *,
    video: str | os.PathLike[str] | None = None,
) -> Metrics:
    """Play exactly this many episodes on a new env. Training is left as it was.

    `env_config` adds to that of evaluation, and the mapping is by default evaluation's. `video`
    names a .gif or .mp4 for the frames that the env renders.
    """
    episodes, seed = cleaned("episodes", episodes, 1), cleaned("seed", seed, 1)
    if not isinstance(episodes, int) or episodes < 1:
        raise ConfigError(f"evaluate got episodes={episodes!r}. Give a whole number from 1 on.")
    film = None if video is None else Video(video)
    with own_chance(seed), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(uuid.uuid4().int % 2**32 if seed is None else seed)
        with contextlib.closing(
            _Match(algo, env_config or {}, policy_mapping_fn, explore, film)
        ) as match:
            for done in match.play(episodes, seed):
                _show_progress(done, episodes)
    if film:
        film.write(match.env)
    journal = journal_of(match)
    section = summarise(journal.episodes, episodes, reduced(journal.logged))
    return metrics(
        {SECTION: {**section, "env_steps_this_iter": sum(e.length for e in journal.episodes)}}
    )


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = "#" * (_BAR * done // total)
        end = "\n" * (done == total)
        print(f"\rEvaluating [{bar:{_BAR}}] {done}/{total}", end=end, file=sys.stderr, flush=True)


class _AsItIs(Codec):
    def encode(self, value: Any) -> Any:
        return value


class _Rules(ViewConfig):
    """The view only keeps the accounts here, since an `Actor` takes the env's own values."""

    keeps_totals = True

    def __init__(
        self, mapping: PolicyMapping, scripts: dict[str, Any], max_steps: int | None
    ) -> None:
        super().__init__()
        self._mapping, self._scripts = mapping, scripts
        self.max_steps, self.has_scripts = max_steps, bool(scripts)

    def codec(self, role: str, space: Any, group: Any) -> Codec:
        return _AsItIs(space)

    def new_cast(self, handle: Any) -> EpisodeCast:
        return EpisodeCast(self._mapping, self._scripts, lambda: self._mapping)


class _Enough(Exception):
    pass


class _Match:
    """Hooks get it as their `env_runner`."""

    worker_index = 0

    def __init__(
        self,
        algo: Algorithm,
        env_config: Mapping[str, Any],
        function: Any,
        explore: bool,
        film: Video | None,
    ) -> None:
        self._algo, self._explore, self._film = algo, explore, film
        self.config, recorder, league = algo.config, recorder_of(algo), league_of(algo)
        setup: Any = recorder._setup if recorder else _without_hooks(algo)
        creator, given = setup.evaluation_env or (algo.env_creator, algo.config["env_config"])
        given = (
            names.merged({"env_config": dict(given)}, {"env_config": env_config})["env_config"]
            if env_config
            else dict(given)
        )
        mapping = league.changed(
            evaluation_mapping=function or league.evaluation_mapping
        ).mapping_for(evaluation=True)
        configured = setup.view_config and (setup.view_config.evaluation or setup.view_config)
        rules = _Rules(
            mapping, getattr(configured, "scripts", {}), getattr(configured, "max_steps", None)
        )
        made = create(creator, EnvContext(given, worker_index=0, num_workers=0))
        self.env = made.env if isinstance(made, View) else made
        dialect = dialect_of(self.env, league.mapping is not None)
        self._view: Any = (
            MultiAgentView if isinstance(dialect, MultiAgentDialect) else SingleAgentView
        )(dialect, rules, None)  # type: ignore[arg-type]
        self._view._unseen_listener = self._on_unseen_episode
        self._recorder, self._actors = EpisodeRecorder(setup), {}  # type: ignore[var-annotated]
        self._keywords = {"env_runner": self, "episode": None}

    def close(self) -> None:
        self._view.close()

    def play(self, episodes: int, seed: int | None) -> Iterator[int]:
        """Yields how many have ended."""
        self._wanted, ended = episodes, journal_of(self).episodes
        with contextlib.suppress(_Enough):
            while len(ended) < episodes:
                yield len(ended)
                self._play_one(None if ended else seed)
        yield episodes

    def _on_unseen_episode(self) -> None:
        self._recorder.record_whole(self._view, self._keywords)
        if len(journal_of(self).episodes) == self._wanted:
            raise _Enough

    def _play_one(self, seed: int | None) -> None:
        view, has_agents = self._view, isinstance(self._view, MultiAgentView)
        first = view.reset(seed=seed)
        seen, whole = first[0] if FIVE_VALUES else first, Episode(uuid.uuid4().hex, view)
        paid: Any = 0.0
        ended: dict[Any, bool] = {}
        for actor in self._actors.values():
            actor.reset()
        self._after(whole, "on_episode_start")
        while not whole._totals.is_over:
            if has_agents:
                asked = {agent: each for agent, each in seen.items() if not ended.get(agent)}
                seen, paid, *flags, _ = view.step(self._actions(whole, asked, paid or {}))
                ended = {
                    agent: True
                    for column in flags
                    for agent in column
                    if column[agent] and agent != ALL
                }
            else:
                seen, paid, *_ = view.step(
                    self._actions(whole, {ONLY_AGENT: seen}, {ONLY_AGENT: paid})[ONLY_AGENT]
                )
            self._after(whole, "on_episode_step")
        self._recorder._end(whole, self._keywords)

    def _after(self, whole: Episode, hook: str) -> None:
        if self._film:
            self._film.add_frame(self.env)
        self._recorder._call(hook, whole, self._keywords)

    def _actions(
        self, whole: Episode, asked: dict[Any, Any], paid: dict[Any, float]
    ) -> dict[Any, Any]:
        by_policy: dict[str, dict[Any, Any]] = {}
        for agent, observation in asked.items():
            by_policy.setdefault(whole.policy_of(agent), {})[agent] = observation
        actions = {}
        for policy_id, observations in by_policy.items():
            if policy_id not in self._actors:
                self._actors[policy_id] = Actor(self._algo, policy_id)
            actor, infos = self._actors[policy_id], whole._totals.infos
            masks = actor.mask_key and {
                a: infos.get(a, {}).get(actor.mask_key) for a in observations
            }
            actions.update(
                actor.act_batch(observations, self._explore, rewards=paid, action_masks=masks)
            )
        return actions


def _without_hooks(algo: Algorithm) -> CallbackSetup:
    """For an algorithm that RLlib's own config built."""
    nothing: Any = None
    return CallbackSetup({}, BuildContext("PPO", stack_of(algo).name), nothing)
