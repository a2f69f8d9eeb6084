"""`evaluate`: whole episodes in this process, with the live weights."""

from __future__ import annotations

import contextlib
import os
import sys
import uuid
from typing import Any, Callable, Iterator, Mapping

from ray.rllib.env.env_context import EnvContext

from rlshim._algorithm.episodes import EpisodeRecorder
from rlshim._algorithm.spec import AlgorithmSpec, spec_of_algorithm
from rlshim._env.adapter import Adapter
from rlshim._env.adapter_config import LOG_FOLDER
from rlshim._env.creators import create
from rlshim._env.lives import env_id
from rlshim._env.scope import UNDER_CONFIG
from rlshim._evaluation.playing import Game, RawValues, Watcher, episode_count
from rlshim._evaluation.video import Video
from rlshim._helpers import isolated_rng
from rlshim._inference.actor import Actor
from rlshim._league.league import league_of
from rlshim._metrics.callbacks import Episode
from rlshim._metrics.metrics import SECTION, Metrics, metrics, summarise
from rlshim._recording.settings import absolute
from rlshim._settings import names
from rlshim._settings.context import BuildContext
from rlshim._settings.names import cleaned
from rlshim._stacks.choice import stack_of
from rlshim._stacks.runners import local_runner
from rlshim._stacks.state import runner_state
from rlshim._types import Algorithm, ByAgent, EnvRunner, Json

_BAR = 30
_KEPT = """scripted_policies max_steps pads max_sizes recorded_mask_key output_max_rows_per_file
    output_max_file_size observation_fn""".split()


def evaluate(
    algo: Algorithm,
    episodes: int = 10,
    env_config: Mapping[str, Any] | None = None,
    policy_mapping_fn: Callable[..., str] | None = None,
    explore: bool = False,
    seed: int | None = None,
    *,
    video: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
) -> Metrics:
    """Play exactly this many episodes on a new env, and return their `Metrics`. Training is unchanged."""
    episodes, seed = episode_count(episodes), cleaned("seed", seed, 1)
    film = None if video is None else Video(video)
    with UNDER_CONFIG, isolated_rng(seed), _isolated_torch_rng(algo, seed):
        match = _Match(algo, env_config or {}, policy_mapping_fn, explore, film, output, episodes)
        with contextlib.closing(match.game):
            _show_progress(0, episodes)
            match.game.play(episodes, seed)
    if film:
        film.write(match.env)
    stats = runner_state(match).stats
    section = summarise(stats.episodes, episodes, stats.logged)
    lengths = [episode.length for episode in stats.episodes]
    section["episode_returns"] = [episode.total for episode in stats.episodes]
    section.update(episode_lengths=lengths, env_steps_this_iter=sum(lengths))
    return metrics({SECTION: section})


@contextlib.contextmanager
def _isolated_torch_rng(algo: Algorithm, seed: int | None) -> Iterator[None]:
    with contextlib.ExitStack() as undone:
        if algo.config["framework"] == "torch":
            import torch

            undone.enter_context(torch.random.fork_rng(devices=[]))
            torch.default_generator.manual_seed(uuid.uuid4().int % 2**32 if seed is None else seed)
        yield


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = "#" * (_BAR * done // total)
        end = "\n" if done == total else ""
        print(f"\rEvaluating [{bar:{_BAR}}] {done}/{total}", end=end, file=sys.stderr, flush=True)


def _mask_in(info: Json | None, key: str) -> object:
    """As in training, a step without one allows all."""
    mask = (info or {}).get(key)
    return True if mask is None else mask


class _Match(Watcher):
    """Hooks get it as their `env_runner`."""

    worker_index = 0

    def __init__(
        self,
        algo: Algorithm,
        env_config: Mapping[str, Any],
        function: object,
        explore: bool,
        film: Video | None,
        output: str | os.PathLike[str] | None,
        episodes: int,
    ) -> None:
        self._algo, self._explore, self._film, self._wanted = algo, explore, film, episodes
        self.config, league = algo.config, league_of(algo)
        spec = spec_of_algorithm(algo) or AlgorithmSpec(
            BuildContext("", stack_of(algo).name), RawValues()
        )
        creator, given = spec.evaluation_env or (algo.env_creator, algo.config["env_config"])
        given = names.merged({"env_config": dict(given)}, {"env_config": env_config or given})[
            "env_config"
        ]
        mapping = league.changed(
            evaluation_mapping=function or league.evaluation_mapping
        ).mapping_for(evaluation=True)
        own = spec.adapter_config.evaluation or spec.adapter_config
        output = output or own.output
        rules = RawValues(
            **{name: getattr(own, name) for name in _KEPT},
            mapping=mapping,
            keeps_latest=True,
            output=absolute(algo.logdir if output == LOG_FOLDER else output) if output else None,
        )
        made = create(creator, EnvContext(given, worker_index=0, num_workers=0))
        self.game = Game(made, rules, league.mapping is not None, self._actions, self)
        self.env = self.game.env
        self._under_way: dict[int, Episode] = {}
        self._recorder, self._actors = EpisodeRecorder(spec), {}  # type: ignore[var-annotated]
        self._keywords = {"env_runner": self, "episode": None}

    @property
    def stands_for(self) -> EnvRunner:
        """The runner that holds the policies."""
        return local_runner(self._algo)

    def started(self, adapter: Adapter) -> None:
        for actor in self._actors.values():
            actor.reset()
        self._add_frame(adapter)
        self._latest = self._recorder.start_own(uuid.uuid4().hex, adapter, self._keywords)
        self._under_way[id(adapter)] = self._latest

    def stepped(self, adapter: Adapter) -> None:
        self._add_frame(adapter)
        self._recorder.step_own(self._under_way[id(adapter)], self._keywords)
        if adapter.episode_totals.is_over:
            _show_progress(len(runner_state(self).stats.episodes), self._wanted)

    def missed(self, adapter: Adapter) -> None:
        self._recorder.record_whole(adapter, self._keywords)
        _show_progress(len(runner_state(self).stats.episodes), self._wanted)

    def _add_frame(self, adapter: Adapter) -> None:
        if self._film and adapter._is_first_copy:
            self._film.add_frame(adapter.env)

    def _actions(self, asked: ByAgent, infos: ByAgent, earned: ByAgent) -> ByAgent:
        by_policy: dict[str, ByAgent] = {}
        for agent, observation in asked.items():
            by_policy.setdefault(self._latest.policy_of(env_id(agent)), {})[agent] = observation
        actions = {}
        for policy_id, observations in by_policy.items():
            if policy_id not in self._actors:
                self._actors[policy_id] = Actor(self._algo, policy_id)
            actor = self._actors[policy_id]
            masks = actor.mask_key and {a: _mask_in(infos[a], actor.mask_key) for a in observations}
            actions.update(
                actor.act_batch(observations, self._explore, rewards=earned, action_masks=masks)
            )
            for agent, logp in zip(observations, actor._policy.inference.latest_logps()):
                self.game.note_logp(agent, logp)
        return actions
