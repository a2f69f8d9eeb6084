"""`evaluate`: whole episodes in this process, with the live weights, and their video."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import tempfile
import uuid
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

import numpy as np
import torch
from ray.rllib.env.env_context import EnvContext

from rlshim._algorithm.spec import AlgorithmSpec, spec_of_algorithm
from rlshim._codecs.conversions import Codec, decoder
from rlshim._codecs.specs import OPAQUE
from rlshim._env.adapt import create
from rlshim._env.adapter import Adapter
from rlshim._env.env_apis import FIVE_VALUES, MultiAgentApi
from rlshim._env.lives import env_id
from rlshim._env.multi_agent import MultiAgentAdapter
from rlshim._env.recognition import env_api_of
from rlshim._env.single_agent import SingleAgentAdapter
from rlshim._helpers import Parameters, isolated_rng
from rlshim._inference.actor import Actor
from rlshim._metrics.callbacks import Episode
from rlshim._metrics.episodes import EpisodeRecorder
from rlshim._metrics.metrics import SECTION, Metrics, metrics, summarise
from rlshim._policies.encoding import TrainingAdapterConfig
from rlshim._policies.league import league_of
from rlshim._settings import names
from rlshim._settings.context import BuildContext
from rlshim._settings.names import cleaned
from rlshim._stacks.choice import stack_of
from rlshim._stacks.runners import local_runner
from rlshim._stacks.state import runner_state
from rlshim._types import ONLY_AGENT, AgentID, Algorithm, AnyEnv, ByAgent, EnvRunner, Json, Space
from rlshim.errors import ConfigError, EnvError

_BAR = 30
_PACKAGES = {".gif": ["imageio"], ".mp4": ["imageio", "imageio_ffmpeg"]}
_FRAMES_A_SECOND = 10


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
    with isolated_rng(seed), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(uuid.uuid4().int % 2**32 if seed is None else seed)
        with contextlib.closing(
            _Match(algo, env_config or {}, policy_mapping_fn, explore, film)
        ) as match:
            for done in match.play(episodes, seed):
                _show_progress(done, episodes)
    if film:
        film.write(match.env)
    stats = runner_state(match).stats
    section = summarise(stats.episodes, episodes, stats.logged)
    return metrics(
        {SECTION: {**section, "env_steps_this_iter": sum(e.length for e in stats.episodes)}}
    )


def _show_progress(done: int, total: int) -> None:
    if sys.stderr.isatty():
        bar = "#" * (_BAR * done // total)
        end = "\n" if done == total else ""
        print(f"\rEvaluating [{bar:{_BAR}}] {done}/{total}", end=end, file=sys.stderr, flush=True)


def _mask_in(info: Json | None, key: str) -> object:
    """As in training, a step without one allows all."""
    mask = (info or {}).get(key)
    return True if mask is None else mask


class _Rules(TrainingAdapterConfig):
    """The adapter only keeps the accounts here, since an `Actor` takes the env's own values."""

    has_groups = False

    def codec(self, role: str, space: Space, group: object) -> Codec:
        return Codec(space, OPAQUE, decoder)

    def group_of(self, agent: AgentID) -> str:
        return ""

    def may_learn(self, agent: AgentID, spaces: object) -> bool:
        return True


class _Enough(Exception):
    pass


class _Match:
    """Hooks get it as their `env_runner`."""

    worker_index = 0

    def __init__(
        self,
        algo: Algorithm,
        env_config: Mapping[str, Any],
        function: object,
        explore: bool,
        film: Video | None,
    ) -> None:
        self._algo, self._explore, self._film = algo, explore, film
        self.config, league = algo.config, league_of(algo)
        spec = spec_of_algorithm(algo) or AlgorithmSpec(
            BuildContext("", stack_of(algo).name), _Rules()
        )
        creator, given = spec.evaluation_env or (algo.env_creator, algo.config["env_config"])
        given = names.merged({"env_config": dict(given)}, {"env_config": env_config or given})[
            "env_config"
        ]
        mapping = league.changed(
            evaluation_mapping=function or league.evaluation_mapping
        ).mapping_for(evaluation=True)
        own = spec.adapter_config.evaluation or spec.adapter_config
        rules = _Rules(
            mapping=mapping,
            scripted_policies=own.scripted_policies,
            max_steps=own.max_steps,
            keeps_latest=True,
        )
        made = create(creator, EnvContext(given, worker_index=0, num_workers=0))
        self.env = made.env if isinstance(made, Adapter) else made
        env_api = env_api_of(self.env, league.mapping is not None)
        self._adapter: Any = (
            MultiAgentAdapter if isinstance(env_api, MultiAgentApi) else SingleAgentAdapter
        )(env_api, rules, None)  # type: ignore[arg-type]
        self._adapter._unseen_listener = self._on_unseen_episode
        self._recorder, self._actors = EpisodeRecorder(spec), {}  # type: ignore[var-annotated]
        self._keywords = {"env_runner": self, "episode": None}

    @property
    def stands_for(self) -> EnvRunner:
        """The runner that holds the policies."""
        return local_runner(self._algo)

    def close(self) -> None:
        self._adapter.close()

    def play(self, episodes: int, seed: int | None) -> Iterator[int]:
        """Yields how many have ended."""
        self._wanted, ended = episodes, runner_state(self).stats.episodes
        with contextlib.suppress(_Enough):
            while len(ended) < episodes:
                yield len(ended)
                self._play_one(None if ended else seed)
        yield episodes

    def _on_unseen_episode(self) -> None:
        self._recorder.record_whole(self._adapter, self._keywords)
        if len(runner_state(self).stats.episodes) == self._wanted:
            raise _Enough

    def _play_one(self, seed: int | None) -> None:
        adapter, has_agents = self._adapter, isinstance(self._adapter, MultiAgentAdapter)
        first = adapter.reset(seed=seed)
        seen, whole = first[0] if FIVE_VALUES else first, Episode(uuid.uuid4().hex, adapter)
        earned: Any = 0.0
        ended: set[AgentID] = set()
        for actor in self._actors.values():
            actor.reset()
        self._after(whole, "on_episode_start")
        while not whole._totals.is_over:
            if has_agents:
                asked = {agent: each for agent, each in seen.items() if agent not in ended}
                seen, earned, *flags, _ = adapter.step(self._actions(whole, asked, earned or {}))
                ended = {agent for column in flags for agent in column if column[agent]}
            else:
                seen, earned, *_ = adapter.step(
                    self._actions(whole, {ONLY_AGENT: seen}, {ONLY_AGENT: earned})[ONLY_AGENT]
                )
            self._after(whole, "on_episode_step")
        self._recorder._end(whole, self._keywords)

    def _after(self, whole: Episode, hook: str) -> None:
        if self._film:
            self._film.add_frame(self.env)
        self._recorder._call(hook, whole, self._keywords)

    def _actions(self, whole: Episode, asked: ByAgent, earned: dict[Any, float]) -> ByAgent:
        by_policy: dict[str, ByAgent] = {}
        for agent, observation in asked.items():
            by_policy.setdefault(whole.policy_of(env_id(agent)), {})[agent] = observation
        actions = {}
        for policy_id, observations in by_policy.items():
            if policy_id not in self._actors:
                self._actors[policy_id] = Actor(self._algo, policy_id)
            actor, infos = self._actors[policy_id], whole._totals.infos
            masks = actor.mask_key and {
                a: _mask_in(infos.get(env_id(a)), actor.mask_key) for a in observations
            }
            actions.update(
                actor.act_batch(observations, self._explore, rewards=earned, action_masks=masks)
            )
        return actions


class Video:
    def __init__(self, file: str | os.PathLike[str]) -> None:
        self._file = Path(file).expanduser()
        self._kind = self._file.suffix.lower()
        if self._kind not in _PACKAGES:
            raise ConfigError(f"video is {str(file)!r}. Give a name that ends in .gif or .mp4.")
        if not all(map(find_spec, _PACKAGES[self._kind])):
            raise ConfigError('A video needs imageio. Run: pip install "rlshim[video]"')
        self._frames: list[Any] = []

    def add_frame(self, env: AnyEnv) -> None:
        takes_mode = "mode" in Parameters(env.render).names  # as in gym
        frame = env.render(mode="rgb_array") if takes_mode else env.render()
        if not isinstance(frame, np.ndarray) or frame.ndim not in (2, 3):
            raise EnvError(
                f"render() returned {frame!r:.60}, and a video needs an image. Make the env with "
                'render_mode="rgb_array", as by evaluate(env_config={"render_mode": "rgb_array"}).'
            )
        is_fraction = frame.dtype.kind == "f" and frame.max() <= 1
        self._frames.append((frame * 255 if is_fraction else frame).astype(np.uint8))

    def write(self, env: AnyEnv) -> None:
        rate = (getattr(env, "metadata", None) or {}).get("render_fps") or _FRAMES_A_SECOND
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._file.parent) as scratch:
            partial = Path(scratch, f"video{self._kind}")
            if self._kind == ".gif":
                options = {"plugin": "pillow", "duration": 1000 / rate, "loop": 0}
                importlib.import_module("imageio.v3").imwrite(
                    partial, np.stack(self._frames), **options
                )
            else:
                importlib.import_module("imageio.v2").mimwrite(partial, self._frames, fps=rate)
            partial.replace(self._file)  # so that a failure leaves an earlier video whole
