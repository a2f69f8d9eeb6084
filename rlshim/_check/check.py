"""The checker's entry point: which episodes are played, and the verdict."""

from __future__ import annotations

import re
from typing import Any, Callable, Iterable

from rlshim._check.inspector import Inspector
from rlshim._check.report import KINDS, REPAIRS, Report
from rlshim._check.values import chooser_for, difference
from rlshim._env.adapter import Adapter
from rlshim._env.creators import create
from rlshim._env.env_apis import name_of
from rlshim._helpers import did_you_mean
from rlshim._releases.profile import installed_profile
from rlshim._releases.support import target_faults
from rlshim._types import AnyEnv, ByAgent, Settings
from rlshim.errors import ConfigError, EnvCheckError, EnvError


def check_env(
    env_or_factory: Any,
    env_config: Settings | None = None,
    *,
    episodes: int = 3,
    max_steps: int = 10_000,
    seed: int = 0,
    action_fn: Callable[..., Any] | None = None,
    ignore: Iterable[str] = (),
) -> Report:
    """Play whole seeded episodes, and return a `Report`, or raise EnvCheckError with every error.

    Unless `action_fn` chooses them, actions are random and obey an "action_mask".
    """
    if episodes < 1 or max_steps < 1:
        raise ConfigError(f"Got episodes={episodes}, max_steps={max_steps}; both must be positive.")
    waived = kinds_in(ignore)
    is_factory = isinstance(env_or_factory, type) or (
        callable(env_or_factory) and not hasattr(env_or_factory, "step")
    )
    made = []

    def make() -> AnyEnv:
        env = env_or_factory
        if is_factory:
            try:
                env = create(env_or_factory, dict(env_config or {}))
            except (Exception, SystemExit) as error:
                raise EnvError(
                    f"Making the env with the config {env_config or {}} raised {error!r}. "
                    "Pass the env config that it needs."
                ) from error
            made.append(env)
        return env

    chooser = chooser_for(action_fn) if action_fn else None
    env = make()
    report = Report(name_of(env.env if isinstance(env, Adapter) else env))
    report.wrong_targets = list(target_faults(installed_profile()))
    inspector = Inspector(env, report, chooser)
    try:
        moves: list[ByAgent] = []
        trace, finished = _play(inspector, report, seed, moves, max_steps)
        for inspector.episode in range(1, episodes):
            finished = (
                finished and _play(inspector, report, seed + inspector.episode, [], max_steps)[1]
            )
        _replay(Inspector(make(), Report(report.env), chooser), report, seed, moves, trace)
    finally:
        for env in made:
            if hasattr(env, "close"):
                env.close()
    for findings in (report.errors, report.warnings):
        report.ignored += [finding for finding in findings if finding.kind in waived]
        findings[:] = [finding for finding in findings if finding.kind not in waived]
    if report.errors:
        raise EnvCheckError(report) from inspector.crash
    return report


def kinds_in(ignore: Iterable[str]) -> set[str]:
    names = ignore.split(",") if isinstance(ignore, str) else ignore
    kinds = {" ".join(re.findall("[a-z]+", name.lower())) for name in names} - {""}
    if kinds - {*KINDS, *REPAIRS}:
        kind = min(kinds - {*KINDS, *REPAIRS})
        raise ConfigError(
            f"No finding is of the kind {kind!r}.{did_you_mean(kind, KINDS)} Name one of {KINDS}."
        )
    return kinds


def _play(
    inspector: Inspector, report: Report, seed: int, moves: list[ByAgent], max_steps: int
) -> tuple[list[dict[Any, Any]], bool]:
    """The digests of one episode, and whether it came to its end."""
    trace = []
    report.episodes += 1
    try:
        for digest in inspector.play(seed, moves):
            trace.append(digest)
            report.steps += inspector.step > 0
            if inspector.step == max_steps and not digest[None, "episode end"]:
                fix = 'Set the "__all__" flag or truncate; pass `max_steps` if episodes are longer'
                words = f"an end within {max_steps} steps", "none", fix
                inspector.note(report.errors, "endless episode", None, "", *words)
                return trace, False
    except (Exception, SystemExit) as error:
        inspector.crash = error
        fix = 'If it refuses illegal moves, give an "action_mask" or pass `action_fn`'
        inspector.note(report.errors, "crash", None, "", "no exception", repr(error), fix)
        return trace, False
    return trace, True


def _replay(
    inspector: Inspector, report: Report, seed: int, moves: list[ByAgent], trace: list[Any]
) -> None:
    """The first episode again: the same seed and actions must give the same steps."""
    agent, path, found = None, "", ""
    try:
        for before, now in zip(trace, inspector.play(seed, moves)):
            gaps = {key: difference(before.get(key), now.get(key)) for key in {**before, **now}}
            if any(gaps.values()):
                (agent, path), found = next((key, gap) for key, gap in gaps.items() if gap)
                break
        else:
            return
    except (Exception, SystemExit) as error:
        found = repr(error)
    if inspector.env_api.takes_seed:
        into = report.errors
        fix = "Draw all chance from that seed, and restore all state in reset()"
    else:
        into, fix = report.warnings, "Give reset() a `seed` parameter, and draw all chance from it"
    expected = f"seed {seed} and the same actions to repeat the episode"
    inspector.note(into, "not reproducible", agent, path, expected, found, fix)
