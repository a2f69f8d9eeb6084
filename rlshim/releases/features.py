"""`supports`: what the installed Ray can do, and why not."""

from __future__ import annotations

from dataclasses import dataclass

from rlshim.errors import ConfigError
from rlshim.helpers.suggestions import did_you_mean
from rlshim.releases.algorithms import ALGORITHMS, refusal
from rlshim.releases.installed import installed_profile
from rlshim.releases.profile import Profile

STACKS = ("old", "new")

# feature: what it is, and the behaviour that it needs on the old stack and on the new
_FEATURES = {
    "truncation": ("telling truncation from termination", "five_value_step", None),
    "vector_envs": ("several multi-agent envs in one runner", None, "vectorizes_multi_agent"),
    "idle_agents": ("idle agents in episodes that batches cut", None, "cut_keeps_idle_agents"),
    "lstm": ("the default LSTM", None, None),
    "evaluation": ("evaluation", None, None),
    "mixed_actions": ("actions that mix choices with real numbers", None, "nested_actions"),
}
FEATURES = ("old_stack", "new_stack", *_FEATURES, *ALGORITHMS)


@dataclass(frozen=True)
class Support:
    """True or false in a condition."""

    ok: bool
    reason: str

    def __bool__(self) -> bool:
        return self.ok


def supports(feature: str, stack: str | None = None) -> Support:
    """Whether the installed Ray has a feature or an algorithm, on that stack or on either."""
    return support_in(installed_profile(), feature, stack)


def stacks_of(profile: Profile) -> list[str]:
    return list(STACKS) if profile.new_stack else ["old"]


def support_in(profile: Profile, feature: str, stack: str | None = None) -> Support:
    if feature not in FEATURES:
        raise ConfigError(
            f"There is no feature {feature!r}.{did_you_mean(feature, FEATURES)} Name an algorithm, "
            f"or one of {', '.join(name for name in FEATURES if name not in ALGORITHMS)}."
        )
    if stack not in (None, *STACKS):
        raise ConfigError(f'There is no API stack {stack!r}. Write "old" or "new".')
    if feature.endswith("_stack"):
        stack = feature[: -len("_stack")]
    if stack is None:
        answers = [support_in(profile, feature, each) for each in STACKS]
        return next(filter(None, answers), answers[0])
    if feature in ALGORITHMS:
        reason = refusal(profile, feature, stack)
        has = f"Ray {profile.version} has {feature} on the {stack} API stack."
        return Support(reason is None, reason or has)
    if stack == "new" and not profile.new_stack:
        return Support(
            False,
            f"The new API stack needs Ray {Profile.new_stack}; found {profile.version}. "
            "Use the old stack, or upgrade Ray.",
        )
    if feature not in _FEATURES:
        return Support(True, f"Ray {profile.version} has the {stack} API stack.")
    what, *needs = _FEATURES[feature]
    behaviour = needs[STACKS.index(stack)]
    if behaviour is None or getattr(profile, behaviour):
        return Support(True, f"Ray {profile.version} supports {what} on the {stack} API stack.")
    return Support(
        False,
        f"On the {stack} API stack, Ray {profile.version} does not support {what}. "
        f"Use Ray {getattr(Profile, behaviour)}.",
    )
