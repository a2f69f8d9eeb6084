"""Rules of other systems and devices, imitated here."""

import os
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
import torch
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork

import rlshim
from rlshim._stacks.tensor_rows import network_runner_in
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.envs import Pair, Walk

pytestmark = pytest.mark.usefixtures("local_ray")
WATCHED, BREACHES = [], []


def as_on_windows(event, arguments):
    """There, a file that is open cannot be removed or renamed, nor a folder that holds one."""
    if WATCHED and event in ("os.remove", "os.rename", "os.rmdir", "shutil.rmtree"):
        if any(x.filename.endswith("filelock/_unix.py") for x in traceback.extract_stack()):
            return  # Windows gets another class of lock
        # Only on Linux does rmtree itself hold folders open.
        opened = (Path(os.path.realpath(x)) for x in Path("/proc/self/fd").iterdir())
        held = [x for x in opened if not x.is_dir()]
        for path in arguments[: 2 if event == "os.rename" else 1]:
            path = Path(os.path.realpath(os.fsdecode(path)))
            if WATCHED[0] in path.parents and any(x == path or path in x.parents for x in held):
                BREACHES.append((event, path))


@pytest.fixture(scope="module")
def windows_rule():
    sys.addaudithook(as_on_windows)


@pytest.mark.skipif(sys.platform != "linux", reason="not run: it reads /proc")
def test_no_file_is_removed_or_renamed_while_it_is_open(stack, tmp_path, windows_rule):
    WATCHED[:] = [tmp_path.resolve()]
    try:
        with (tmp_path / "probe").open("w"):
            (tmp_path / "probe").unlink()
        assert BREACHES.pop(), "the rule is not imitated"
        with built(tiny(Pair, stack, output=str(tmp_path / "recording"))) as algo:
            for _ in range(2):
                algo.train()
                rlshim.save(algo, tmp_path / "run")
                rlshim.restore(algo, rlshim.save(algo, tmp_path / "run"))
                rlshim.export_weights(algo, tmp_path / "weights.safetensors")
    finally:
        WATCHED.clear()
    assert BREACHES == []


class Remembering(RecurrentNetwork, torch.nn.Module):
    def __init__(self, seen, actions, outputs, config, name):
        torch.nn.Module.__init__(self)
        super().__init__(seen, actions, outputs, config, name)
        self.layer = torch.nn.Linear(int(np.prod(seen.shape)), outputs + 1)

    def get_initial_state(self):
        return [torch.zeros(1)]

    def forward(self, inputs, state, seq_lens):
        assert seq_lens.device == state[0].device == inputs["obs_flat"].device
        self.out = self.layer(inputs["obs_flat"])
        return self.out[:, 1:], state

    def value_function(self):
        return self.out[:, 0]


MODELS = {"default": {"use_lstm": True}, "TorchModelV2": {"custom_model": Remembering}}


@pytest.mark.skipif(torch.__version__ < "2", reason="not run: its `meta` device lacks operations")
@pytest.mark.parametrize("model", MODELS)
def test_every_tensor_follows_the_inputs_to_their_device(model):
    stack = native.STACKS[-1]
    if model == "TorchModelV2" and stack == "old":
        pytest.skip("not run: RLlib itself runs such a model here")
    with built(tiny(Walk, stack, model_config=MODELS[model])) as algo:
        runner = network_runner_in(configs.network(algo, stack, "default_policy"))
        state = [part.expand(2, *part.shape).to("meta") for part in runner.initial_state()]
        vectors = torch.zeros(2, 3, runner.layout.size, device="meta")
        outputs, values, after = runner.to("meta")(vectors, state)
        assert {x.device.type for x in (outputs, values(), *after)} == {"meta"}
