"""The value targets that RLlib gets wrong under its own config. No env can cure these."""

from __future__ import annotations

from typing import NamedTuple

from rlshim.releases.algorithms import refusal
from rlshim.releases.profile import Profile


class TargetFault(NamedTuple):
    stack: str
    algorithms: tuple[str, ...]
    what: str

    def __str__(self) -> str:
        return f"{', '.join(self.algorithms)} on the {self.stack} API stack: {self.what}."


def target_faults(profile: Profile) -> list[TargetFault]:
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
    faults = (
        TargetFault(stack, tuple(x for x in names if not refusal(profile, x, stack)), what)
        for applies, stack, names, what in candidates
        if applies
    )
    return [fault for fault in faults if fault.algorithms]
