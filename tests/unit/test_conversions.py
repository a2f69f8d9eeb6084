"""Codec specs as weights files hold them, run with NumPy alone."""

import json

import numpy as np
import pytest

from rlshim._codecs.conversions import SpaceMismatch, copier, decoder, flattener
from rlshim._codecs.specs import refuse_nan_in

DIAL = {"kind": "choices", "shape": [], "dtype": "int64", "choices": [3], "start": [1]}
PLACE = {"kind": "array", "shape": [2], "dtype": "float32", "low": [0, "-inf"], "high": [1, "inf"]}
BOTH = json.loads(json.dumps({"kind": "dict", "parts": [["place", PLACE], ["dial", DIAL]]}))


def test_an_observation_is_copied_or_flattened_in_the_order_of_its_space():
    seen = {"dial": 3, "place": np.float32([0.5, 7])}
    copy = copier(BOTH)(seen)
    assert (list(copy), copy["dial"]) == (["place", "dial"], 2)
    assert not np.shares_memory(copy["place"], seen["place"])
    assert not np.shares_memory(flattener(PLACE)(seen["place"]), seen["place"])
    assert flattener(BOTH)(seen).tolist() == [0.5, 7, 0, 0, 1]


@pytest.mark.parametrize("make", [copier, flattener])
@pytest.mark.parametrize(
    ("value", "path"),
    [
        ({"dial": 0, "place": [0, 0]}, "['dial']"),
        ({"dial": 1, "place": [0]}, "['place']"),
        ({"dial": 1}, ""),
    ],
)
def test_a_mismatch_has_its_path(make, value, path):
    with pytest.raises(SpaceMismatch) as raised:
        make(BOTH)(value)
    assert raised.value.path == path


def test_whatever_is_emitted_decodes_into_the_space():
    action = decoder(BOTH)({"dial": 2, "place": [5.0, -5.0]})
    assert (action["dial"], action["place"].tolist(), action["place"].dtype) == (
        3,
        [1, -5],
        np.float32,
    )
    joined = {
        "kind": "joined",
        "edges": [1],
        "inner": {"kind": "tuple", "parts": [[0, DIAL], [1, DIAL]]},
    }
    decode = decoder({"kind": "enumerated", "choices": [3, 3], "inner": joined})
    assert [decode(i) for i in (0, 5, 8)] == [(1, 1), (2, 3), (3, 3)]


@pytest.mark.parametrize("shape", [(2,), (100,), (3, 4)])
def test_nan_in_an_observation_is_refused_and_infinities_are_not(shape):
    observation = np.zeros(shape, np.float32)
    observation.flat[:2] = np.inf, -np.inf
    refuse_nan_in({"part": observation})
    observation.flat[-1] = np.nan
    with pytest.raises(SpaceMismatch):
        refuse_nan_in({"part": observation})
