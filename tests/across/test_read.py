"""Continues on this Ray what each of the others trained, from its weights and its plain checkpoint."""

import json
from importlib.util import find_spec

import numpy as np
import pytest

from rlshim import Actor, import_weights, metrics, restore
from rlshim._releases.table import NEWEST
from rlshim.errors import CheckpointError
from tests.across.test_write import EXCHANGE, POLICY, SETUPS, config_for
from tests.support import deployed, native
from tests.support.configs import built
from tests.support.outputs import outputs

SOURCES = [
    "1.11-old",
    "1.13-old",
    "2.6-old",
    "2.40-old",
    "2.40-new",
    f"{NEWEST.name}-old",
    f"{NEWEST.name}-new",
]


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.replace("-", "_"))
@pytest.mark.parametrize("name", SETUPS)
def test_outputs_are_equal_and_training_goes_on(source, name, stack, local_ray):
    folder = EXCHANGE / source / name
    with built(config_for(name, stack)) as algo:
        for file in ("weights.safetensors", "plain"):
            import_weights(algo, folder / file)
            expected = np.load(folder / "outputs.npy")
            np.testing.assert_allclose(outputs(algo, stack, POLICY), expected, rtol=0, atol=1e-5)
            assert metrics(algo.train()).losses[POLICY] is not None
        if source != "{}.{}-{}".format(*native.RAY, stack):
            with pytest.raises(CheckpointError, match="import_weights"):
                restore(algo, folder / "plain")


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.replace("-", "_"))
@pytest.mark.parametrize("name", ["PPO reals", "PPO CNN", "PPO LSTM", "PPO CNN and LSTM"])
def test_each_default_network_thinks_the_same_here(source, name, stack, local_ray):
    folder = EXCHANGE / "acting" / source / name
    there = json.loads((folder / "played.json").read_text())
    rows = there["observations"]
    with built(deployed.config_of(name, stack)) as algo:
        import_weights(algo, folder / "weights.safetensors")
        actions, thoughts = deployed.played(Actor(algo), rows)
    np.testing.assert_allclose(thoughts, there["thoughts"], rtol=0, atol=1e-5)
    if find_spec("onnxruntime") and (folder / "policy.onnx").exists():
        from tests.support.onnx_runs import assert_plays_like, run_episode

        assert_plays_like(run_episode(folder / "policy.onnx", rows), actions, thoughts)
