"""What every view shares: it holds the user's env, and speaks the installed Ray's protocol."""

from __future__ import annotations

import warnings
from typing import Any, Callable

from rlshim.envs.source.dialects import Dialect
from rlshim.envs.view.config import ViewConfig
from rlshim.envs.view.episode_totals import EpisodeTotals
from rlshim.envs.view.extras import Extras
from rlshim.errors import DataLossWarning, EnvError
from rlshim.helpers.forwarding import Forwarding
from rlshim.helpers.misfit import Misfit
from rlshim.stacks.journal import journal_of
from rlshim.stacks.sampler_handle import SamplerHandle, find_sampler


class View(Forwarding):
    """The user's env is `.env`. Public attributes that the view lacks are read and set there."""

    env: Any
    _dialect: Dialect
    _skip_env_checking = True  # RLlib's checker rejects valid envs and plays illegal moves

    def __init__(
        self, dialect: Dialect, view_config: ViewConfig, handle: SamplerHandle | None
    ) -> None:
        vars(self)["env"] = dialect.env
        self._view_config = view_config
        self._totals = EpisodeTotals({})
        self._journal = journal_of(handle and handle.sampler)
        self._handle = handle
        for function in self._journal.kept.values():
            function(self.env)
        self._next_seed: int | None = None
        self._was_reset = self._is_building = False
        self._warned: set[str] = set()
        self._extras = Extras(self) if view_config.layouts else None
        self._samplers_seed: int | None = None
        self._before_reset: Callable[[], None] | None = None

    def _forwards(self, name: str) -> bool:
        return super()._forwards(name) and name != "env"

    def _forwarded(self, name: str) -> Any:
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_") or name == "env" or hasattr(type(self), name):
            super().__setattr__(name, value)
        else:
            setattr(self.env, name, value)

    def __repr__(self) -> str:
        return f"<rlshim view of {self.env!r}>"

    __str__ = __repr__

    @property
    def episode_totals(self) -> EpisodeTotals:
        return self._totals

    def players(self, totals: EpisodeTotals) -> list[Any]:
        """The agents that took part in that episode."""
        return list(totals.acted)

    def before_next_reset(self, function: Callable[[], None]) -> None:
        """Some vector envs reset an env before the sampler has heard of the episode's end."""
        self._before_reset = function

    @property
    def metadata(self) -> dict[str, Any]:
        return dict(getattr(self.env, "metadata", None) or {})

    @property
    def render_mode(self) -> Any:
        return getattr(self.env, "render_mode", None)

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return self.env.render(*args, **kwargs)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()

    def seed(self, seed: int | None = None) -> list[int | None]:
        """How RLlib seeds before gymnasium. The seed belongs to the next reset only."""
        self._next_seed = seed
        return [seed]

    @property
    def pending_seed(self) -> int | None:
        return self._next_seed

    def seed_for_reset(self, seed: int | None) -> int | None:
        """RLlib's own seeds may be missing, equal for two envs, or the same in each evaluation."""
        if self._before_reset:
            waiting, self._before_reset = self._before_reset, None
            waiting()
        self._warn_of_unexpected_mask()
        if seed is None:
            seed = self._next_seed
        if not self._was_reset:
            self._handle = self._handle or find_sampler()
            self._journal = journal_of(self._handle and self._handle.sampler)
            own = self._handle.next_seed() if self._handle else None
            if own is not None:
                self._samplers_seed, seed, self._is_building = seed, own, True
        elif self._is_building and self._totals.is_over is None and self._samplers_seed is None:
            self._samplers_seed, seed = seed, None  # some releases try a reset before they seed
        elif seed == self._samplers_seed:
            seed = None
        self._is_building &= self._totals.is_over is None
        self._next_seed, self._was_reset = None, True
        return seed

    def _warn_of_unexpected_mask(self) -> None:
        key, infos = self._view_config.unexpected_mask_key, self._totals.infos.values()
        if key and any(isinstance(info, dict) and key in info for info in infos):
            self._warn(
                "unexpected mask",
                f"{self._dialect.name} gives {key!r} in its infos, but not at reset, so training does "
                f"not obey it. Say environment(action_mask_key={key!r}), or None to ignore it.",
            )

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            if self._view_config.keeps_totals and self._handle and self._handle.worker_index:
                self._journal.warnings[kind] = message
            else:
                warnings.warn(DataLossWarning(message, kind), stacklevel=3)

    def _clipped(self, reward: float) -> float:
        limit = self._view_config.clip_rewards
        if limit is True:
            return float((reward > 0) - (reward < 0))
        return float(min(max(reward, -limit), limit))

    def _misfit(self, misfit: Misfit, role: str, where: str) -> EnvError:
        fix = (
            "Check the policy's action space; NaN means that training has diverged"
            if role == "action"
            else "Correct the env or its space; rlshim.check_env lists every such fault"
        )
        return EnvError(
            f"{where} of {self._dialect.name}: {role}{misfit.path} should have "
            f"{misfit.expected}, but has {misfit.found}. {fix}."
        )
