"""Checkpoints that released versions wrote open here, with rlshim's loader and with RLlib's."""

import pickle
import re
import shutil
from pathlib import Path

import pytest

import rlshim
from rlshim import metrics
from tests.support import native, stored_project
from tests.support.origins import PROJECTS

pytestmark = pytest.mark.usefixtures("local_ray")
RETURNS = {"game": 12, "cartpole": 5, "registered": 6, "catalog": 6}


@pytest.fixture(params=PROJECTS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    native.require_origin(request.param)
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(request.param, tmp_path / request.param.name))


def trains_on(algo, folder):
    project = re.search(r"-(?:old|new)-(\w+)-", folder.name)[1]
    result = algo.train()
    figures = metrics(result)
    assert figures.episode_return_mean == RETURNS[project]
    assert figures.losses
    if project == "game":
        assert figures.policy_return_mean == {"a": 4, "b": 8}
        assert (figures.custom, result["marked"]) == ({"length": 4, "step": 1}, True)
        seen = stored_project.Game().reset()[0]["a"]
        assert stored_project.Game.action_space.contains(rlshim.Actor(algo, "a").act(seen))
    return figures


def test_it_trains_on_and_can_be_saved_again(stored):
    with native.stopping(rlshim.from_checkpoint(stored)) as algo:
        figures = trains_on(algo, stored)
        again = rlshim.save(algo, "again")
    assert figures.training_iteration == 2
    assert figures.env_steps_lifetime == 2 * figures.env_steps_this_iter
    with native.stopping(rlshim.from_checkpoint(again)) as algo:
        assert trains_on(algo, stored).training_iteration == 3


def test_rllibs_own_loader_finds_all_that_it_names(stored):
    if native.RAY < (2, 1):  # it has no loader, and reads the file with pickle
        state = pickle.loads((stored / "checkpoint-1").read_bytes())
        assert pickle.loads(state["worker"])["state"]
        return
    from ray.rllib.algorithms.algorithm import Algorithm

    with native.stopping(Algorithm.from_checkpoint(str(stored))) as algo:
        trains_on(algo, stored)
