"""The audit's record covers every release, and someone has looked at all that it found."""

import pytest

from rlshim.releases import audit, setting_types, unread
from rlshim.releases import settings as table
from rlshim.releases.algorithms import MAIN_ALGORITHMS
from rlshim.releases.features import stacks_of, support_in
from rlshim.releases.profile import profile_for
from rlshim.releases.span import Span
from rlshim.releases.table import RELEASES


def todays(key):
    return "minibatch_size" if key == "_minibatch_size" else table.TODAY.get(key, key)


@pytest.mark.parametrize("algorithm", MAIN_ALGORITHMS)
def test_each_release_and_stack_was_audited(algorithm):
    for release in RELEASES:
        profile = profile_for(release.version)
        for stack in stacks_of(profile):
            expected = audit.READ if support_in(profile, algorithm, stack) else None
            assert audit.verdict(release.minor, algorithm, stack, "gamma") == expected, (
                release,
                stack,
            )


def test_each_dead_setting_has_been_classified():
    unclassified = set()
    for entry, verdicts in audit.entries("verdicts").items():
        algorithm, stack, key = entry.split()
        for span in map(Span, verdicts.values()):
            minor = next(release.minor for release in RELEASES if release.minor in span)
            if unread.is_dead(minor, algorithm, stack, key, todays(key)) and not unread.is_reviewed(
                stack, todays(key)
            ):
                unclassified.add(f"{stack} {todays(key)}")
    assert sorted(unclassified) == [], "add each to a list in rlshim/releases/unread.py"


def test_each_setting_whose_default_tells_no_type_has_one_in_the_table():
    untyped = {
        todays(entry.split()[1])
        for entry, defaults in audit.entries("defaults").items()
        if "null" in defaults and "." not in entry
    }
    assert (
        sorted(name for name in untyped if setting_types.kind_of_setting(name, None) is None) == []
    )


@pytest.mark.parametrize(
    ("algorithm", "on", "name"),
    [
        *(("APPO", "new", name) for name in ("target_worker_clipping", "replay_buffer_num_slots")),
        *(
            ("DQN", "new", name)
            for name in ("store_buffer_in_checkpoints", "categorical_distribution_temperature")
        ),
        *(
            ("PPO", "new", name)
            for name in ("checkpoint_trainable_policies_only", "export_native_model_files")
        ),
        *(
            ("PPO", "old", name)
            for name in (
                "shuffle_batch_per_epoch",
                "torch_ddp_kwargs",
                "model.head_fcnet_activation",
            )
        ),
        ("APPO", "old", "target_network_update_freq"),
        ("DQN", "old", "burn_in_len"),
    ],
)
def test_it_finds_the_dead_settings_that_were_found_by_reading(algorithm, on, name):
    assert unread.is_dead((2, 61), algorithm, on, name, name)
