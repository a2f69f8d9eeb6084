"""Trains on this Ray, and leaves weights, a plain checkpoint and the outputs for `test_read`."""

import os
import shutil
from pathlib import Path

import numpy as np

from rlshim import export_weights
from tests.support import native
from tests.support.configs import built, tiny
from tests.support.outputs import Mixed, Steering, outputs

EXCHANGE = Path(os.environ.get("RLSHIM_EXCHANGE", "exchange"))
POLICY = "shared_policy"
SETUPS = {
    "discrete": (Mixed, {"model_config": {"fcnet_hiddens": [8, 5], "vf_share_layers": False}}),
    "box": (Steering, {"model_config": {"vf_share_layers": True}}),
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
