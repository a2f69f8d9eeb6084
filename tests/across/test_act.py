"""Plays what real releases trained, where neither Ray nor torch is installed."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from rlshim import Actor
from rlshim._codecs.specs import leaves_of
from rlshim._releases.table import NEWEST

ACTING = Path(os.environ.get("RLSHIM_EXCHANGE", "exchange"), "acting")


def numbers(actions):
    return np.hstack([np.ravel(leaf) for leaf in leaves_of(actions)])


@pytest.mark.parametrize(
    "source",
    ["1.11-old", "1.13-old", "2.40-old", "2.40-new", f"{NEWEST.name}-old", f"{NEWEST.name}-new"],
)
def test_the_actions_are_those_of_the_live_policy(source):
    assert not any(map(find_spec, ("ray", "torch", "gymnasium")))
    folders = list((ACTING / source).iterdir())
    assert len(folders) == 13
    for folder in folders:
        played, actor = (
            json.loads((folder / "played.json").read_text()),
            Actor.load(folder / "weights.safetensors"),
        )
        actions = []
        for turn, (row, thought) in enumerate(zip(played["observations"], played["thoughts"])):
            told = actor.predict(row, reward=turn / 4)
            np.testing.assert_allclose(np.append(told.outputs, told.value or 0), thought, atol=1e-5)
            actions.append(actor.act(row, reward=turn / 4))
        np.testing.assert_allclose(
            numbers(actions), numbers(played["actions"]), rtol=1e-6, atol=1e-5
        )
