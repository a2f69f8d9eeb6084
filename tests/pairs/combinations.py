"""The features that are combined, and a set of combinations in which each pair of them meets."""

import itertools
from collections import Counter, namedtuple

from allpairspy import AllPairs

from tests.support import native

# The first value of each is the plain one.
FEATURES = {
    "algorithm": ["PPO", "APPO", "IMPALA", "DQN", "SAC"],
    "env": ["alone", "together", "turns", "respawns", "groups"],
    "network": ["default", "Network", "TorchModelV2", "rllib"],
    "observations": ["Box", "Dict", "image"],
    "actions": ["Discrete", "MultiDiscrete", "Box"],
    "mask": [None, "observation", "info"],
    "league": [None, "added", "seldom"],
    "evaluation": [None, "runners", "function"],
    "stack": native.STACKS,
    **dict.fromkeys(
        "lstm central_critic filter n_step odd_sizes several_envs recording loaded_actor restore "
        "remote_runner two_learners extra_loss rewritten_rewards layer_norms simulator".split(),
        (False, True),
    ),
}
COSTLY = ("two_learners", "remote_runner", "restore")  # each starts processes
Combination = namedtuple("Combination", FEATURES, defaults=[x[0] for x in FEATURES.values()])
REPLAYING = ("DQN", "SAC")


def means_something(chosen):
    """It takes a part of a combination too. What is refused on every release is left to REFUSED."""
    has = chosen.get
    return not any(
        (
            has("mask") and has("actions") == "Box",
            has("league") and has("env") == "alone",
            has("n_step") and has("algorithm") not in REPLAYING,
            has("central_critic") and has("algorithm") != "PPO",
            has("central_critic") and has("network") in ("TorchModelV2", "rllib"),
            has("algorithm") == "DQN" and has("actions") == "Box",
            has("algorithm") == "SAC" and has("network") in ("Network", "TorchModelV2"),
            has("algorithm") == "SAC" and has("lstm"),
            has("extra_loss") and (has("algorithm") == "SAC" or has("network") == "rllib"),
            has("layer_norms") and has("algorithm") == "SAC",
            has("layer_norms") and has("network", "default") != "default",
            has("simulator") and has("env") == "groups",
            has("simulator") and has("mask") == "info",  # it has no info before its first action
            has("network") == "TorchModelV2" and has("mask"),  # such a model reads it itself
        )
    )


REFUSED = [
    Combination("DQN", "together", central_critic=True),
    Combination("PPO", "together", "TorchModelV2", central_critic=True),
    Combination("PPO", "together", "rllib", central_critic=True),
    Combination("DQN", actions="Box"),
    Combination("SAC", network="Network"),
    Combination("SAC", lstm=True),
]


def pairs_in(combination):
    return set(itertools.combinations(combination._asdict().items(), 2))


def all_pairs():
    """The library leaves some pairs out where rules forbid values, so those get a row each."""
    rows = AllPairs(
        list(FEATURES.values()), filter_func=lambda row: means_something(dict(zip(FEATURES, row)))
    )
    found = [Combination(*row) for row in rows]
    values = [(name, value) for name, own in FEATURES.items() for value in own]
    for pair in itertools.combinations(values, 2):
        if pair[0][0] != pair[1][0] and not any(pair in pairs_in(each) for each in found):
            _add(found, dict(pair))
    return _cheapened(found)


def _add(found, wanted):
    """Change a row so that it loses no pair, or else make a plain one around what is wanted."""
    counts = Counter(pair for each in found for pair in pairs_in(each))
    for number, row in enumerate(found):
        changed = row._replace(**wanted)
        is_free = all(counts[pair] > 1 for pair in pairs_in(row) - pairs_in(changed))
        if is_free and means_something(changed._asdict()):
            found[number] = changed
            return
    for algorithm, env in itertools.product(FEATURES["algorithm"], FEATURES["env"]):
        row = Combination(algorithm, env)._replace(**wanted)
        if means_something(row._asdict()):
            found.append(row)
            return


def _cheapened(found):
    for name, number in itertools.product(COSTLY, range(len(found))):
        counts = Counter(pair for each in found for pair in pairs_in(each))
        row, cheaper = found[number], found[number]._replace(**{name: False})
        if all(counts[pair] > 1 for pair in pairs_in(row) - pairs_in(cheaper)):
            found[number] = cheaper
    return found


def label(combination):
    plain = Combination()
    own = (
        name if value is True else f"{name}={value}"
        for name, value in combination._asdict().items()
        if value != getattr(plain, name) and name not in ("algorithm", "stack")
    )
    return " ".join([combination.algorithm, combination.stack, *own])
