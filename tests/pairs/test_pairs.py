"""Each pair of features passes the checks of both, or is refused at build with a route that works."""

import os
import random
import re

import pytest

from rlshim.errors import ConfigError, SpaceError, UnsupportedError
from tests.pairs import checks
from tests.pairs.combinations import COSTLY, FEATURES, REFUSED, all_pairs, label
from tests.pairs.run import Run
from tests.support import native

pytestmark = pytest.mark.usefixtures("local_ray")
COMBINATIONS = all_pairs()
CHEAP = [each for each in COMBINATIONS if not any(getattr(each, name) for name in COSTLY[:2])]
SAMPLE = random.Random(str(native.RAY)).sample(CHEAP, 4)
# What a refusal advises, and the change that follows that advice.
ROUTES = {
    r'api_stack\("old"\)|[Uu]se the old stack': {"stack": "old"},
    r'api_stack\("new"\)': {"stack": "new"},
    r"[Uu]se (one GPU, one policy, or )?PPO|It is for PPO": {"algorithm": "PPO", "n_step": False},
    r"[Ww]rite a Network": {"network": "Network"},
    r"use rlshim's default network": {"network": "default"},
}


def built(combination, folder):
    """Return a run of the combination, or of the one that its refusals lead to."""
    for attempt in range(4):
        run = Run(combination, folder / str(attempt))
        try:
            run.algo = run.config().build_algo()
            return run
        except (ConfigError, SpaceError, UnsupportedError) as refusal:
            changes = (x for advice, x in ROUTES.items() if re.search(advice, str(refusal)))
            others = (combination._replace(**change) for change in changes)
            before, combination = combination, next((x for x in others if x != combination), None)
            assert combination, f"no route leads on from: {refusal}"
            print(f"{label(before)} is refused: {refusal}")
    raise AssertionError("the routes lead in a circle")


def assert_each_feature_works(combination, folder):
    run = built(combination, folder)
    try:
        run.play()
        for name in sorted(FEATURES, key="recording".__eq__):
            if getattr(run.combination, name):
                getattr(checks, name)(run, getattr(run.combination, name))
    finally:
        if run.algo:
            run.algo.stop()


@pytest.mark.parametrize("combination", COMBINATIONS, ids=label)
def test_features_hold_together(combination, tmp_path):
    if combination not in SAMPLE and not os.environ.get("RLSHIM_ALL_PAIRS"):
        pytest.skip("not run: it is outside this release's sample, so the label `pairs` runs it")
    assert_each_feature_works(combination, tmp_path)


@pytest.mark.parametrize("combination", REFUSED, ids=label)
def test_a_refusal_names_a_route_that_works(combination, stack, tmp_path):
    combination = combination._replace(stack=stack)
    with pytest.raises((ConfigError, SpaceError, UnsupportedError)):
        Run(combination, tmp_path).config().validate()
    assert_each_feature_works(combination, tmp_path)
