"""What every view shares: it holds the user's env, and speaks the installed Ray's protocol."""

from __future__ import annotations

from typing import Any

from rlshim.envs.dialects import Dialect
from rlshim.envs.host import find_host
from rlshim.envs.plan import ViewPlan
from rlshim.envs.tally import Tally
from rlshim.errors import EnvError
from rlshim.releases.installed import installed_profile
from rlshim.spaces.codecs import Misfit

FIVE_VALUES = installed_profile().five_value_step


class _Count:
    """Apart from the view, where each assignment passes through `__setattr__`."""

    steps = 0


class View:
    """The user's env is `.env`. Public attributes that the view lacks are read and set there."""

    _skip_env_checking = True  # RLlib's checker rejects valid envs and plays illegal moves

    def __init__(self, dialect: Dialect, plan: ViewPlan) -> None:
        vars(self)["env"] = dialect.env
        self._plan = plan
        self._tally = Tally({})
        self._uncounted = _Count()
        self._host = find_host()
        self._next_seed: int | None = None
        self._was_reset = False

    def __getattr__(self, name: str) -> Any:
        if hasattr(type(self), name):  # a property failed: let its own error through
            return object.__getattribute__(self, name)
        if name.startswith("_") or name == "env":  # also reached while unpickling
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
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
    def episode_tally(self) -> Tally:
        return self._tally

    def take_step_count(self) -> int:
        """The steps that RLlib has taken since the last call."""
        steps, self._uncounted.steps = self._uncounted.steps, 0
        return steps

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

    def _seed_for_reset(self, seed: int | None) -> int | None:
        if seed is None:
            seed = self._next_seed
        if not self._was_reset:
            self._host = self._host or find_host()
            if seed is None and self._host:  # some releases drop the seed, or drop a seed of 0
                seed = self._host.next_seed()
        self._next_seed, self._was_reset = None, True
        return seed

    def _misfit(self, misfit: Misfit, role: str, where: str) -> EnvError:
        fix = (
            "Check the policy's action space; NaN means that training has diverged"
            if role == "action"
            else "Correct the env or its space; rlshim.check_env lists every such fault"
        )
        return EnvError(
            f"{where} of {type(self.env).__name__}: {role}{misfit.path} should have "
            f"{misfit.expected}, but has {misfit.found}. {fix}."
        )
