"""The audit's record covers every release, and someone has looked at all that it found."""

import re

import pytest

from rlshim._releases import audit
from rlshim._releases import settings as table
from rlshim._releases.profile import Profile
from rlshim._releases.support import MAIN_ALGORITHMS, stacks_of, support_in
from rlshim._releases.table import RELEASES
from scripts.audit import record
from scripts.audit.judge import is_reviewed, todays


@pytest.mark.parametrize("algorithm", MAIN_ALGORITHMS)
def test_each_release_and_stack_was_audited(algorithm):
    for release in RELEASES:
        profile = Profile(release.version)
        for stack in stacks_of(profile):
            expected = audit.READ if support_in(profile, algorithm, stack) else None
            assert audit.verdict(release.minor, algorithm, stack, "gamma") == expected, (
                release,
                stack,
            )


def test_the_shipped_verdicts_are_those_on_what_was_observed():
    for release in RELEASES:
        observed = audit.read(audit.file_of(release, record.OBSERVED))
        shipped = audit.read(audit.file_of(release))
        verdicts = {group: keys for group, keys in shipped.items() if group[0] != audit.DEFAULTS}
        assert verdicts == record.verdicts(observed), "run: python -m scripts.audit.record"


def test_a_release_without_an_audit_takes_the_last_one_before_it():
    assert audit.audit_of((99, 0)) == audit.read(audit.file_of(RELEASES[-1]))


def results_of_all_releases():
    return {
        (section, key, result)
        for release in RELEASES
        for (section, _), keys in audit.audit_of(release.minor).items()
        for key, result in keys.items()
    }


def test_each_setting_without_an_effect_has_been_reviewed():
    dead = {(stack, key) for stack, key, x in results_of_all_releases() if x == audit.NO_EFFECT}
    assert sorted(x for x in dead if not is_reviewed(*x)) == [], (
        "list each in scripts/audit/judge.py"
    )


# Their values are objects or free text, which are taken as they are.
AS_THEY_ARE = """
    custom_async_evaluation_function env_runner_cls input_filesystem offline_data_class
    offline_eval_runner_class offline_evaluation_type offline_loss_for_module_fn output
    output_filesystem prelearner_buffer_class prelearner_class rl_module_class rl_trainer_class
    torch_compile_learner_dynamo_mode torch_compile_worker_dynamo_mode worker_cls
    _torch_grad_scaler_class _torch_lr_scheduler_classes
    (callbacks_)?on_.*
""".split()


def test_each_setting_whose_default_tells_no_type_has_one_in_the_table():
    untyped = {
        todays(key)
        for section, key, result in results_of_all_releases()
        if (section, result) == (audit.DEFAULTS, "null") and "." not in key
    }
    unknown = (name for name in untyped if table.kind_of_setting(name, None) is None)
    assert [name for name in unknown if not re.fullmatch("|".join(AS_THEY_ARE), name)] == []


@pytest.mark.parametrize(
    ("algorithm", "on", "name"),
    [
        *(("APPO", "new", name) for name in ("target_worker_clipping", "replay_buffer_num_slots")),
        ("DQN", "new", "categorical_distribution_temperature"),
        *(
            ("PPO", "new", name)
            for name in ("checkpoint_trainable_policies_only", "export_native_model_files")
        ),
        *(
            ("PPO", "old", name)
            for name in (
                "shuffle_batch_per_epoch",
                "torch_ddp_kwargs",
            )
        ),
        ("APPO", "old", "target_network_update_freq"),
        ("DQN", "old", "burn_in_len"),
    ],
)
def test_it_finds_the_dead_settings_that_were_found_by_reading(algorithm, on, name):
    assert audit.verdict((2, 61), algorithm, on, name) == audit.NO_EFFECT
