"""Each member of the table is renamed in turn. rlshim must then stop and name it, or stay right."""

import re

import pytest

import rlshim
from rlshim._releases.member_lookup import owner_at
from rlshim._releases.member_table import SECTIONS, Need
from rlshim._releases.members import expected_members
from rlshim._releases.table import NEWEST
from rlshim.errors import UnsupportedError
from tests.releases.test_findings import has_true_targets
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import Pair
from tests.support.renaming import renamed

pytestmark = [
    pytest.mark.usefixtures("local_ray", "loaded_owners"),
    pytest.mark.skipif(NEWEST.minor > native.RAY, reason="not run: only the newest Ray runs it"),
]
MEMBERS = [
    pytest.param(section, path, name, id=member)
    for section in SECTIONS
    for member, path, name in expected_members(section)
]


@pytest.fixture(scope="module")
def loaded_owners():
    """What is loaded later would keep the old name."""
    for case in MEMBERS:
        owner_at(case.values[1])
    for stack in native.STACKS:
        for algorithm in ("APPO", "DQN", "SAC", "PPO"):
            assert has_true_targets(algorithm, stack)


def stops_and_names(name):
    advice = re.escape(f"known to work is {NEWEST.version}")
    return pytest.raises(UnsupportedError, match=rf"\bno {name} in ray\..*{advice}")


def members_of(stack):
    return [
        pytest.param(stack, *case.values, id=f"{stack}-{case.id}")
        for case in MEMBERS
        if case.values[0].stack in (None, stack)
    ]


@pytest.mark.parametrize(("on", "section", "path", "name"), members_of("old") + members_of("new"))
def test_a_run_that_needs_the_member_stops(on, section, path, name, tmp_path):
    config = tiny(Pair, on, (*section.algorithms, "APPO")[0])
    with renamed(path, name), stops_and_names(name):
        if section.need is Need.TUNE:
            rlshim.tune(config, stop={"training_iteration": 1}, storage_path=tmp_path)
        config.build_algo()


@pytest.mark.thorough
@pytest.mark.parametrize(("section", "path", "name"), [x for x in MEMBERS if x.values[0].stack])
def test_a_run_on_the_other_stack_stays_right(section, path, name):
    other = "old" if section.stack == "new" else "new"
    algorithm = next((x for x in section.algorithms if x not in ("BC", "MARWIL")), "APPO")
    with renamed(path, name):
        try:
            assert has_true_targets(algorithm, other)
        except UnsupportedError as error:  # both stacks have a member of that name
            assert f"no {name} in" in str(error)


@pytest.mark.parametrize(
    ("on", "path", "name"),
    [
        ("old", "ray.rllib.evaluation.env_runner_v2:EnvRunnerV2", "_active_episodes"),
        ("new", "ray.rllib.env.multi_agent_env_runner:MultiAgentEnvRunner", "_sample"),
    ],
)
def test_the_import_alone_stops_too(on, path, name):
    with renamed(path, name), stops_and_names(name), native.ppo(Pair, on) as algo:
        algo.train()


def test_another_algorithms_member_does_not_stop_a_run():
    path = "ray.rllib.algorithms.sac.sac_learner:SACLearner"
    with renamed(path, "_get_target_entropy"), built(tiny(Pair, "new")) as algo:
        assert rlshim.metrics(algo.train()).losses
