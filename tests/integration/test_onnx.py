"""An exported file, in onnxruntime, plays as the live policy does."""

import numpy as np
import pytest

import rlshim
from rlshim import Actor, export_onnx
from rlshim._cli.command import main
from rlshim._weights import onnx
from rlshim.errors import CheckpointError
from tests.support.configs import built, tiny
from tests.support.deployed import SETUPS, config_of, observations_of, played
from tests.support.envs import Walk, point
from tests.support.tasks import Masked, Recall, Remembering

pytest.importorskip("onnxruntime", reason="not run: onnxruntime is not installed here")
from tests.support.onnx_runs import assert_plays_like, run_episode

pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.mark.parametrize("name", SETUPS)
def test_each_default_network(name, stack, tmp_path):
    rows = observations_of(name, 5)
    with built(config_of(name, stack)) as algo:
        if name.startswith("PPO"):
            algo.train()
        file, expected = export_onnx(algo, tmp_path / "policy.onnx"), played(Actor(algo), rows)
    for copies in (1, 3):
        assert_plays_like(run_episode(file, rows, copies), *expected)


def test_a_recurrent_network_by_rllibs_method_and_by_the_command(stack, tmp_path):
    rows = [{"cue": cue} for cue in (0, 2, 1, 1)]
    with built(tiny(Recall, stack, network=Remembering)) as algo:
        expected = played(Actor(algo), rows)
        algo.export_policy_model(str(tmp_path / "exported"))
        weights = rlshim.export_weights(algo, tmp_path / "weights")
    network = "--network=tests.support.tasks:Remembering"
    assert main(["export", weights, str(tmp_path / "other.onnx"), network]) == 0
    for file in ("exported/model.onnx", "other.onnx"):
        assert_plays_like(run_episode(tmp_path / file, rows), *expected)


def test_a_mask_from_the_info_is_an_input(stack, tmp_path):
    with built(tiny(Masked, stack, env_config={"in_info": True})) as algo:
        file = export_onnx(rlshim.save(algo, tmp_path), tmp_path / "policy.onnx")
    for mask in np.eye(4):
        (step,) = run_episode(file, [point(1)], action_mask=mask)
        assert (step["action"], list(step["probabilities"])) == (mask.argmax(), list(mask))


def test_a_missing_package_is_named_and_an_earlier_file_stays(monkeypatch, tmp_path):
    (tmp_path / "policy.onnx").write_text("earlier")
    monkeypatch.setattr(onnx, "find_spec", lambda name: None if name == "onnx" else True)
    with built(tiny(Walk, "old")) as algo, pytest.raises(CheckpointError, match=r"rlshim\[onnx\]"):
        export_onnx(algo, tmp_path / "policy.onnx")
    assert (tmp_path / "policy.onnx").read_text() == "earlier"
