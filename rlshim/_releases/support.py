"""What each release can do on each API stack, why not, and which targets it gets wrong."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Iterator, NamedTuple

from rlshim._helpers import did_you_mean
from rlshim._releases.profile import Profile, installed_profile
from rlshim._releases.table import RELEASES, Span, describe
from rlshim.errors import ConfigError, UnsupportedError

STACK_NAMES = ("old", "new")

# feature: what it is, and the behaviour that it needs on the old stack and on the new
_FEATURES = {
    "truncation": ("telling truncation from termination", "five_value_step", None),
    "vector_envs": ("several multi-agent envs in one runner", None, "vectorizes_multi_agent"),
    "idle_agents": ("idle agents in episodes that batches cut", None, "cut_keeps_idle_agents"),
    "lstm": ("the default LSTM", None, None),
    "evaluation": ("evaluation", None, None),
    "mixed_actions": ("actions that mix choices with real numbers", None, "nested_actions"),
}


class Availability(NamedTuple):
    old: str
    new: str = ""  # where it trains, not where it first appeared
    new_by_default: str = ""


# 2.9 and 2.10 still register these, as stubs that raise.
_RETIRED = {
    "-2.8": "A2C A3C APEX APEX_DDPG ARS DDPG DDPPO ES MAML MBMPO PG QMIX R2D2 RNNSAC SimpleQ "
    "SlateQ TD3",
    "-1.13": "DREAMER",
    "1.12-2.8": "AlphaStar BanditLinTS BanditLinUCB",
    "2.0-2.8": "AlphaZero CRR Dreamer MADDPG",
    "2.1-2.8": "DT",
    "2.3-2.8": "LeelaChessZero Random",
}
ALGORITHMS = {
    "PPO": Availability("1.11-", "2.10-", "2.39-"),
    "APPO": Availability("1.11-", "2.32-", "2.40-"),
    "IMPALA": Availability("1.11-", "2.32-", "2.40-"),
    "DQN": Availability("1.11-", "2.35-", "2.38-"),
    "SAC": Availability("1.11-", "2.35-", "2.38-"),
    **dict.fromkeys(("BC", "CQL", "MARWIL"), Availability("1.11-", "2.40-", "2.40-")),
    "DreamerV3": Availability("", "2.49-", "2.49-"),  # with torch
    "IQL": Availability("", "2.49-", "2.49-"),
    **{name: Availability(span) for span, names in _RETIRED.items() for name in names.split()},
}
# With one update from each batch, PPO's ratio is 1, and its gradient is the plain policy gradient.
_ONE_UPDATE = {"num_epochs": 1, "train_batch_size": 200, "minibatch_size": None, "kl_coeff": 0.0}
_ACTOR_CRITIC = {**_ONE_UPDATE, "vf_loss_coeff": 0.5, "entropy_coeff": 0.01, "grad_clip": 40.0}
AS_PPO: dict[str, dict[str, object]] = {
    **{name: {**_ACTOR_CRITIC, "lr": 0.0001} for name in ("A2C", "A3C")},
    "PG": {**_ONE_UPDATE, "vf_loss_coeff": 0.0, "batch_mode": "complete_episodes", "lr": 0.0004},
}
MAIN_ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC")
CLONING = ("BC", "MARWIL")
FEATURES = ("old_stack", "new_stack", *_FEATURES, *ALGORITHMS)


def algorithm_name(given: str) -> str:
    """The table's spelling of a name, whatever its case."""
    matches = [name for name in ALGORITHMS if name.lower() == str(given).strip().lower()]
    if not matches:
        raise UnsupportedError(
            f"RLlib never had an algorithm {given!r}.{did_you_mean(given, ALGORITHMS)} "
            f"The common ones are {', '.join(MAIN_ALGORITHMS)}."
        )
    return given if given in matches else matches[0]


def default_stack(profile: Profile, algorithm: str) -> str:
    is_new = profile.release.minor in Span(ALGORITHMS[algorithm].new_by_default)
    return "new" if is_new or not profile.old_stack else "old"


def _trains(profile: Profile, algorithm: str, stack: str) -> bool:
    releases = Span(getattr(ALGORITHMS[algorithm], stack))
    return stack in stacks_of(profile) and profile.release.minor in releases


def refusal(profile: Profile, algorithm: str, stack: str) -> str | None:
    """Say why this release cannot train the algorithm on that stack, and what can, or return None."""
    if _trains(profile, algorithm, stack):
        return None
    having = {
        name: [each for each in RELEASES if _trains(Profile(each.version), algorithm, name)]
        for name in STACK_NAMES
    }
    other = other_stack(stack)
    if _trains(profile, algorithm, other):
        elsewhere = f", or use Ray {describe(having[stack])}" if having[stack] else ""
        return (
            f"Ray {profile.version} has no working {algorithm} on the {stack} API stack. "
            f"Use the {other} stack{elsewhere}."
        )
    releases = having["old"] or having["new"]
    moved = " It moved to the rllib_contrib packages, which need old Rays too."
    return (
        f"Ray {profile.version} has no working {algorithm}."
        f"{moved if releases[-1].minor < profile.release.minor else ''} "
        f"Use Ray {describe(releases)}.{ppo_in_place_of(algorithm)}"
    )


def ppo_in_place_of(algorithm: str) -> str:
    """Return a sentence with a leading space, or nothing if PPO cannot do that algorithm's job."""
    settings = ", ".join(f"{name}={value!r}" for name, value in AS_PPO.get(algorithm, {}).items())
    return f" Or let PPO do its job, with {settings}." if settings else ""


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
    return [name for name in STACK_NAMES if getattr(profile, f"{name}_stack")]


def other_stack(name: str) -> str:
    return "old" if name == "new" else "new"


def support_in(profile: Profile, feature: str, stack: str | None = None) -> Support:
    if feature not in FEATURES:
        raise ConfigError(
            f"There is no feature {feature!r}.{did_you_mean(feature, FEATURES)} Name an algorithm, "
            f"or one of {', '.join(name for name in FEATURES if name not in ALGORITHMS)}."
        )
    if stack not in (None, *STACK_NAMES):
        raise ConfigError(f'There is no API stack {stack!r}. Write "old" or "new".')
    if feature.endswith("_stack"):
        stack = feature[: -len("_stack")]
    if stack is None:
        answers = [support_in(profile, feature, each) for each in STACK_NAMES]
        return next(filter(None, answers), answers[0])
    if feature in ALGORITHMS:
        reason = refusal(profile, feature, stack)
        has = f"Ray {profile.version} has {feature} on the {stack} API stack."
        return Support(reason is None, reason or has)
    if stack not in stacks_of(profile):
        return Support(
            False,
            f"The {stack} API stack needs Ray {getattr(Profile, f'{stack}_stack')}; found "
            f"{profile.version}. Use the {other_stack(stack)} stack, or one of those releases.",
        )
    if feature not in _FEATURES:
        return Support(True, f"Ray {profile.version} has the {stack} API stack.")
    what, *needs = _FEATURES[feature]
    behaviour = needs[STACK_NAMES.index(stack)]
    if behaviour is None or getattr(profile, behaviour):
        return Support(True, f"Ray {profile.version} supports {what} on the {stack} API stack.")
    other = other_stack(stack)
    others_need = needs[STACK_NAMES.index(other)]
    is_there = other in stacks_of(profile) and (not others_need or getattr(profile, others_need))
    second_route = f", or use the {other} stack" if is_there else ""
    return Support(
        False,
        f"On the {stack} API stack, Ray {profile.version} does not support {what}. "
        f"Use Ray {getattr(Profile, behaviour)}{second_route}.",
    )


def target_faults(profile: Profile) -> Iterator[str]:
    """Those of RLlib's own configs, in words."""
    vtrace, replaying = ("APPO", "IMPALA"), ("DQN", "SAC")
    candidates = [
        (not profile.five_value_step, "old", ("PPO", *vtrace, *replaying), "a truncation counts as a termination"),
        (True, "old", ("PPO",), "the rows after a batch's last whole minibatch are not learnt from"),
        (True, "old", vtrace, "targets run on into the next episode, or into another agent's rows"),
        (not profile.vtrace_keeps_next_values, "old", vtrace, "the last row of each fragment is not learnt from"),
        (True, "old", replaying, "with n_step, a sum that a fragment cuts short is discounted as a whole one"),
        (profile.gae_reads_next_episode, "new", ("PPO",), "with lambda_ below 1, targets read the next episode"),
        (profile.gae_skips_bootstrap, "new", ("PPO",), "a truncation or a batch's end counts as termination"),
        (True, "new", vtrace, "targets are wrong at a truncation and at the end of a fragment"),
        (True, "new", replaying, "with n_step, rows near an episode's end are left out or wrongly discounted"),
    ]  # fmt: skip
    for applies, stack, names, what in candidates:
        present = [name for name in names if not refusal(profile, name, stack)]
        if applies and present:
            yield f"{', '.join(present)} on the {stack} API stack: {what}."
