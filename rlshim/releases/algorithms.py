"""Which algorithms each release has, and on which API stack."""

from __future__ import annotations

from typing import NamedTuple

from rlshim.errors import UnsupportedError
from rlshim.helpers.suggestions import did_you_mean
from rlshim.releases.profile import Profile
from rlshim.releases.span import Span
from rlshim.releases.table import RELEASES, describe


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
MAIN_ALGORITHMS = ("PPO", "APPO", "IMPALA", "DQN", "SAC")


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
    return "new" if is_new else "old"


def refusal(profile: Profile, algorithm: str, stack: str) -> str | None:
    """Why this release cannot train the algorithm on that stack, and what can; None if it can."""
    spans = {name: Span(getattr(ALGORITHMS[algorithm], name)) for name in ("old", "new")}
    if profile.release.minor in spans[stack]:
        return None
    having = {name: [r for r in RELEASES if r.minor in span] for name, span in spans.items()}
    other = "old" if stack == "new" else "new"
    if profile.release.minor in spans[other]:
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
        f"Use Ray {describe(releases)}."
    )
