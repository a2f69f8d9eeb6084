"""The old Ray is the oracle: each member gives its answer, or an error that names a route."""

import inspect
import json
import re
from types import SimpleNamespace

import pytest

import rlshim
import rlshim.old
from rlshim._old_api.refusals import Refused
from rlshim._releases.old_members import FILE, ORACLES, TITLES, is_served, members
from rlshim._releases.profile import installed_profile
from rlshim.errors import UnsupportedError
from tests.old_ray import questions, world
from tests.support import native

pytestmark = pytest.mark.usefixtures("local_ray")
STORED = {x: json.loads((questions.ANSWERS / f"ray{x}.json").read_text()) for x in ORACLES}
HERE = "{}.{}".format(*native.RAY)
API = SimpleNamespace(
    PPO=rlshim.PPO,
    DefaultCallbacks=rlshim.DefaultCallbacks,
    tune=rlshim.old.tune,
    load_policies=rlshim.old.policy_from_checkpoint,
    storage="local_dir",
)
on_an_oracle = pytest.mark.skipif(HERE not in ORACLES, reason="not run: this Ray is no oracle")


def test_each_served_member_has_an_answer_of_an_old_ray():
    served = {f"{kind}.{x}" for kind in TITLES for x in members(kind) if is_served(kind, x)}
    assert served == set().union(*STORED.values())


@on_an_oracle
@pytest.mark.thorough
def test_the_stored_members_and_answers_are_this_releases():
    from scripts.old_members import members_of_this_release

    stored = json.loads(FILE.read_text())[HERE]
    assert members_of_this_release() == {kind: names.split() for kind, names in stored.items()}
    assert questions.plain_answers(with_tune=True) == STORED[HERE]


def differences(found):
    """Where the old releases disagree, the answer of any of them will do."""
    old = {name: [each[name] for each in STORED.values() if name in each] for name in found}
    return {name: (x, old[name]) for name, x in found.items() if x not in old[name]}


def test_the_answers_are_the_old_rays(stack):
    settings = {"enable_rl_module_and_learner": stack == "new"}
    found = questions.answers_of(API, with_tune=False, settings=settings)
    assert len(found) > 100
    if stack == "new" and installed_profile().evaluates_only_remotely:
        assert len(found["algorithm.evaluation_workers"]) == 2  # rlshim has added a remote one
        del found["algorithm.evaluation_workers"][1]
    assert not differences(found), "\n".join(map(str, differences(found).items()))


@pytest.mark.boundary
def test_so_are_those_of_tune():
    found = questions.answers_of(API, with_tune=True)
    assert "trial.logdir" in found
    assert not differences(found), "\n".join(map(str, differences(found).items()))


def bare_errors(kind, thing):
    """Return the members that this release has dropped, and that fail without a route."""
    found = []
    for name in sorted(members(kind, native.RAY)):
        try:
            getattr(thing, name)
        except UnsupportedError:
            continue
        except AttributeError:
            found.append(f"{kind}.{name}")
        except (ValueError, DeprecationWarning, NotImplementedError):  # RLlib's own advice
            continue
    return found


def test_no_member_is_a_bare_attribute_error(stack):
    found = []

    class Looking(rlshim.DefaultCallbacks):
        def on_episode_end(self, *, worker, base_env, episode, **kwargs):
            given = {"worker": worker, "base_env": base_env, "episode": episode}
            found.extend(x for kind, thing in given.items() for x in bare_errors(kind, thing))

    config = {**world.config(Looking), "enable_rl_module_and_learner": stack == "new"}
    with native.stopping(rlshim.PPO(config=config)) as algo:
        result = algo.train()
        given = {"algorithm": algo, "policy": algo.get_policy("p"), "workers": algo.workers}
        found += [x for kind, thing in given.items() for x in bare_errors(kind, thing)]
        if native.RAY >= (2, 10):
            with pytest.raises(UnsupportedError, match="save, restore"):
                algo.save_to_object()
            with pytest.raises(UnsupportedError, match=r"rlshim\.metrics"):
                result["warmup_time"]
    assert found == []


def test_ray_itself_asks_for_no_member_that_it_has_dropped():
    """rlshim leaves a refusal under each such name, which `hasattr` would find."""
    with native.stopping(rlshim.PPO(config=world.config(rlshim.DefaultCallbacks))) as algo:
        for thing in (algo, algo.get_policy("p"), algo.workers):
            refused = {name for name, x in vars(thing).items() if type(x) is Refused}
            classes = [cls for cls in type(thing).__mro__ if cls.__module__.startswith("ray.")]
            source = "".join(map(inspect.getsource, classes))
            assert not refused & set(re.findall(r'(?:has|get)attr\(\s*self, "(\w+)"', source))
