"""The table of members against the real Ray of this environment, and against what rlshim holds."""

import gc

import pytest

import rlshim
from rlshim._hooks import _HookedMethod
from rlshim._releases import old_members
from rlshim._releases.member_lookup import has_member
from rlshim._releases.member_table import SECTIONS
from rlshim._releases.members import expected_members, name_on, path_on
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.envs import BOX, Pair

EXPECTED = [each for section in SECTIONS for each in expected_members(section)]
# rlshim gives an algorithm or its workers these whether or not RLlib has them, or they are Python's.
PROVIDED = {
    *("compute_action", "compute_actions", "compute_single_action", "export_policy_model"),
    *(
        "add_policy",
        "remove_policy",
        "get_policy",
        "get_weights",
        "set_weights",
        "__getstate__",
        "__setstate__",
    ),
    *(name for name in old_members.members("workers") if old_members.is_served("workers", name)),
}
# Some releases have these, and rlshim has no use for them there.
UNUSED_ON_SOME = """
    Algorithm._evaluate_async_with_env_runner Algorithm._kwargs_for_execution_plan
    Algorithm.execution_plan AlgorithmConfig._enable_new_api_stack AlgorithmConfig._learner_class
    Callbacks.on_trainer_init Callbacks.on_workers_recreated CircularBuffer._buffer
    EnvRunnerGroup.foreach_worker_async EnvRunnerGroup.local_env_runner EnvRunnerGroup.local_worker
    LearnerGroup.update_from_batch LearnerGroup.update_from_episodes
    LearnerThread._in_queue LearnerThread.step MetricsLogger.log_time Algorithm._result_logger
    AlgorithmConfig._learner_connector
""".split()


def test_this_release_has_each_member_that_the_table_expects():
    assert len(EXPECTED) > 80
    assert [member for member, path, name in EXPECTED if not has_member(path, name)] == []


def test_it_has_none_that_the_table_denies_it():
    def is_there(member):
        owner, _, name = member.partition(".")
        path = path_on(native.RAY, owner)
        return path and has_member(path, name)

    spans = [x for section in SECTIONS for x, row in section.rows.items() if isinstance(row, str)]
    denied = [member for member in spans if not name_on(native.RAY, member)]
    assert [x for x in denied if is_there(x) and x not in UNUSED_ON_SOME] == []


class Steering(Pair):
    action_space = BOX


def _from(cls, package):
    return str(cls.__module__).startswith(package)


def overridden_names(cls):
    """Those that a class of rlshim's among these bases defines, and one of RLlib's too."""

    def defined_by(package, other):
        """For an actor, Ray copies each inherited method into the class."""
        members = (x for base in cls.__mro__ if _from(base, package) for x in vars(base).items())
        return {
            name for name, x in members if not str(getattr(x, "__module__", "")).startswith(other)
        }

    ours, theirs = defined_by("rlshim._", "ray."), defined_by("ray.", "rlshim.")
    return {name for name in ours & theirs if not name.startswith(("__", "_abc_"))}


@pytest.mark.usefixtures("local_ray")
def test_the_table_has_all_that_is_overridden_or_hooked_in_built_algorithms(stack):
    """The live objects tell, so a public name cannot be forgotten either."""
    held = set()
    for algorithm in ("PPO", "APPO", "DQN", "SAC"):
        if rlshim.supports(algorithm, stack):
            env = Steering if algorithm == "SAC" else Pair
            with built(tiny(env, stack, algorithm)):
                for each in gc.get_objects():
                    if type(each) is _HookedMethod and is_rays(each._target, each._name):
                        held.add(each._name)
    for cls in subclasses(object):
        if not is_env(cls):
            held |= overridden_names(cls)
    assert {"evaluate", "cleanup"} <= held
    assert sorted(held - {name for _, _, name in EXPECTED} - PROVIDED) == []


def is_rays(target, name):
    bases = [] if is_env(type(target)) else type(target).__mro__
    return any(name in vars(base) for base in bases if _from(base, "ray."))


def is_env(cls):
    """An env's methods are the contract that RLlib publishes, and `check_env` holds them."""
    return any(base.__name__ in ("MultiAgentEnv", "Env", "ExternalEnv") for base in cls.__mro__)


def subclasses(cls):
    found, waiting = set(), [cls]
    while waiting:
        new = set(type.__subclasses__(waiting.pop())) - found
        found |= new
        waiting += new
    return [each for each in found if isinstance(each.__module__, str)]
