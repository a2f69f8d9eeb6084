"""Trains on this Ray, and leaves weights, a plain checkpoint and the outputs for `test_read`."""

import json
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from rlshim import Actor, export_onnx, export_weights
from tests.support import deployed, native
from tests.support.configs import built, tiny, train_until_still
from tests.support.outputs import Mixed, Steering, outputs
from tests.support.tasks import Plain

EXCHANGE = Path(os.environ.get("RLSHIM_EXCHANGE", "exchange"))
POLICY = "shared_policy"
SETUPS = {
    "discrete": (Mixed, {"model_config": {"fcnet_hiddens": [8, 5], "vf_share_layers": False}}),
    "box": (Steering, {"model_config": {"vf_share_layers": True}}),
    "network": (Steering, {"network": Plain}),
}


def config_for(name, stack):
    env, settings = SETUPS[name]
    return tiny(env, stack, lr=0.05, **settings)


def test_train_and_export(stack, local_ray):
    for name in SETUPS:
        folder = EXCHANGE / "{}.{}-{}".format(*native.RAY, stack) / name
        shutil.rmtree(folder, ignore_errors=True)
        with built(config_for(name, stack)) as algo:
            before = outputs(algo, stack, POLICY)
            algo.train()
            export_weights(algo, folder / "weights.safetensors")
            algo.save(str(folder / "plain"))
            np.save(folder / "outputs.npy", outputs(algo, stack, POLICY))
        assert not np.allclose(before, np.load(folder / "outputs.npy"))


@pytest.mark.parametrize("name", deployed.SETUPS)
def test_export_for_acting_without_ray(name, stack, local_ray):
    folder = EXCHANGE / "acting" / "{}.{}-{}".format(*native.RAY, stack) / name
    rows = deployed.observations_of(name)
    with built(deployed.config_of(name, stack)) as algo:
        if name.startswith(("APPO", "IMPALA")):
            train_until_still(algo, "default_policy")
        else:
            algo.train()
        export_weights(algo, folder / "weights.safetensors")
        actions, thoughts = deployed.played(Actor(algo), rows)
        if find_spec("onnx"):
            export_onnx(algo, folder / "policy.onnx")
    played = {"observations": rows, "actions": actions, "thoughts": thoughts}
    (folder / "played.json").write_text(json.dumps(played, default=lambda array: array.tolist()))
