"""Checkpoints that released versions wrote open here, with rlshim's loader and with RLlib's."""

import importlib
import io
import json
import os
import pickle
import re
import shutil
from pathlib import Path

import pytest

import rlshim
from rlshim import _legacy, _stored, metrics
from rlshim._algorithm.spec import spec_of_algorithm
from rlshim._storing import FORMAT
from tests.fixtures import make_projects
from tests.support import native, stored_project
from tests.support.configs import built, updates_made
from tests.support.origins import PROJECTS
from tests.support.stored_actions import ACTING, assert_acts_as_noted

pytestmark = pytest.mark.usefixtures("local_ray")
RETURNS = {"game": 12, "cartpole": 5, "registered": 6, "catalog": 6, "league": 16}
RETURNS.update(dict.fromkeys("mask qmask network critic filtered appo sac".split(), 8))
RETURNS.update(dict.fromkeys("lstm cnn modelv2 settings".split(), 8))


@pytest.fixture(params=PROJECTS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    native.require_origin(request.param)
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(request.param, tmp_path / request.param.name))


def steps_stored_in(folder):
    """APPO samples until its learner reports, so no later iteration need be as long."""
    notes = [json.loads(file.read_text()) for file in folder.rglob("rlshim_*.json")]
    (steps,) = {note["env_steps"] for note in notes}
    return steps


def trains_on(algo, folder):
    project = re.search(r"-(?:old|new)-(\w+)-", folder.name)[1]
    result = algo.train()
    figures = metrics(result)
    assert figures.episode_return_mean == RETURNS[project]
    assert figures.losses or project == "appo"  # whose learner reports when it gets to it
    if project == "league":
        assert figures.policy_return_mean == {"main": 8, "frozen": 8}
        assert list(figures.losses) == ["main"]
    if project == "game":
        assert figures.policy_return_mean == {"a": 4, "b": 8}
        assert (figures.custom, result["marked"]) == ({"length": 4, "step": 1}, True)
        seen = stored_project.Game().reset()[0]["a"]
        assert stored_project.Game.action_space.contains(rlshim.Actor(algo, "a").act(seen))
    return figures


def test_it_trains_on_and_can_be_saved_again(stored):
    with native.stopping(rlshim.from_checkpoint(stored)) as algo:
        if (ACTING / f"{stored.name}.json").exists():
            assert_acts_as_noted(stored, lambda policy_id: rlshim.Actor(algo, policy_id))
        figures = trains_on(algo, stored)
        assert not spec_of_algorithm(algo).normalizes_values  # as it was saved
        assert algo.config.get("vf_clip_param") in (None, 10.0)
        again = rlshim.save(algo, "again")
    assert figures.training_iteration == 2
    assert figures.env_steps_lifetime == steps_stored_in(stored) + figures.env_steps_this_iter
    with native.stopping(rlshim.from_checkpoint(again)) as algo:
        assert trains_on(algo, stored).training_iteration == 3


def test_the_script_that_wrote_it_restores_it(stored):
    stack, project = re.search(r"-(old|new)-(\w+)-", stored.name).groups()
    config = getattr(make_projects, project)(stack)
    if (project, stack) == ("sac", "old") and "format2" in stored.name:  # as CHANGELOG.md says
        config.rl_module(model_config={"fcnet_activation": "relu"})
    with built(config) as algo:
        rlshim.restore(algo, stored)
        if (ACTING / f"{stored.name}.json").exists():
            assert_acts_as_noted(stored, lambda policy_id: rlshim.Actor(algo, policy_id))
        if project in ("mask", "network", "critic", "filtered"):
            assert updates_made(algo, stack, "main") > 0
        assert trains_on(algo, stored).training_iteration == 2


WEIGHTS = sorted(ACTING.glob("*.safetensors"))
OF_MODEL_V2 = [file for file in WEIGHTS if "modelv2" in file.name]  # such a model needs its Ray


@pytest.mark.parametrize("file", OF_MODEL_V2, ids=lambda file: file.stem)
def test_the_stored_weights_of_a_model_v2_act_in_a_built_algorithm(file, stack):
    with built(make_projects.modelv2(stack)) as algo:
        rlshim.import_weights(algo, file)
        assert_acts_as_noted(file.with_suffix(""), lambda name: rlshim.Actor(algo, name))


@pytest.mark.parametrize(
    "file", [file for file in WEIGHTS if file not in OF_MODEL_V2], ids=lambda file: file.stem
)
def test_a_stored_weights_file_acts_as_its_writer_did(file):
    network = stored_project.Trader if "network" in file.name else None
    assert_acts_as_noted(file.with_suffix(""), lambda name: rlshim.Actor.load(file, name, network))


def names_in(data, found):
    """Collects the names of rlshim's that a pickle holds, and its code, in nested pickles too."""

    class Watching(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("rlshim"):
                found.add((module.partition(".")[2], name.partition(".")[0]))
            return super().find_class(module, name)

    assert os.fsencode(Path(rlshim.__file__).parent) not in data, "it holds rlshim's bytecode"
    value = Watching(io.BytesIO(data)).load()
    if isinstance(value, dict) and isinstance(value.get("worker"), bytes):
        names_in(value["worker"], found)


@pytest.mark.parametrize("project", ["game", "cartpole", "registered", "catalog"])
def test_a_new_checkpoint_names_one_private_module_and_no_bytecode(project, stack, tmp_path):
    if project == "catalog" and (stack, native.RAY) != ("new", (2, 40)):
        pytest.skip("not run: its catalog is that of Ray 2.40")
    config = getattr(make_projects, project)(stack)
    in_tune = (
        project == "registered" and native.RAY in ((1, 13), (2, 61)) and stack == native.STACKS[-1]
    )
    folder = Path((make_projects.trial if in_tune else make_projects.saved)(config, tmp_path))
    found = set()
    for file in (*folder.rglob("*.pkl"), *folder.glob("checkpoint-?")):
        names_in(file.read_bytes(), found)
    assert ("_stored", "EnvEntry") in found
    assert {module for module, _ in found} <= {"", "_stored", "spaces"}


def test_every_stored_public_and_former_name_resolves():
    has_new_stack = "new" in native.STACKS
    for name, home in _stored.HOMES.items():
        if has_new_stack or ".new." not in home:
            assert getattr(_stored, name).__module__ == "rlshim._stored"
    former = importlib.import_module("rlshim.training.callbacks")
    for name in (
        *rlshim._HOMES,
        *(x for x in _legacy._MOVED if has_new_stack or "Runner" not in x),
    ):
        assert getattr(former, name).__module__.startswith("rlshim")
    assert pickle.dumps(rlshim.metrics, 0).startswith(b"crlshim\nmetrics\n")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("rlshim.never_there")


def test_a_record_of_a_later_format_is_refused():
    with pytest.raises(rlshim.errors.CheckpointError, match="Upgrade rlshim"):
        object.__new__(_stored.League).__setstate__({"format": FORMAT + 1})


def test_rllibs_own_loader_finds_all_that_it_names(stored):
    if "league" in stored.name:
        pytest.skip("not run: RLlib's loader does not read the league")
    if native.RAY < (2, 1):  # it has no loader, and reads the file with pickle
        state = pickle.loads((stored / "checkpoint-1").read_bytes())
        assert pickle.loads(state["worker"])["state"]
        return
    from ray.rllib.algorithms.algorithm import Algorithm

    with native.stopping(Algorithm.from_checkpoint(str(stored))) as algo:
        trains_on(algo, stored)
