"""`save`, `restore` and `from_checkpoint`, within the installed release."""

import errno
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlshim import Actor, export_weights, from_checkpoint, import_weights, metrics, restore, save
from rlshim._files.reading import checksum
from rlshim._metrics.metrics import lifetime_steps
from rlshim._stacks.runners import on_runners
from rlshim._weights import folder as manifest
from rlshim.errors import CheckpointError
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.outputs import OBSERVATIONS, Steering, outputs, sampler_weights

pytestmark = pytest.mark.usefixtures("local_ray")
POLICY = "shared_policy"


def config_for(stack, **settings):
    sizes = {"train_batch_size": 24, "rollout_fragment_length": 24, "minibatch_size": 24}
    return tiny(Steering, stack, lr=0.01, observation_filter="MeanStdFilter", **sizes, **settings)


def actions(algo):
    actor = Actor(algo)
    return np.array([actor.act(seen, agent_id="a") for seen in OBSERVATIONS])


@pytest.fixture(scope="module")
def trained(stack, local_ray, tmp_path_factory):
    """An algorithm after two iterations, and the checkpoints that rlshim and RLlib wrote of it."""
    folder = tmp_path_factory.mktemp("saved") / "with space"
    with built(config_for(stack)) as algo:
        algo.train()
        save(algo, folder)
        algo.train()
        yield algo, Path(save(algo, folder)), algo.save(str(folder.with_name("plain")))


@pytest.fixture(scope="module")
def spare(stack, local_ray):
    with built(config_for(stack, seed=1)) as algo:
        yield algo


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.boundary)])
def test_restore_reaches_all_samplers_and_counts_carry_on(trained, stack, workers, monkeypatch):
    source, path, _ = trained
    monkeypatch.chdir(path.parents[1])
    with built(config_for(stack, seed=1, num_env_runners=workers)) as algo:
        restore(algo, "with space")
        np.testing.assert_array_equal(outputs(algo, stack, POLICY), outputs(source, stack, POLICY))
        np.testing.assert_allclose(actions(algo), actions(source), atol=1e-6)
        held = on_runners(algo, lambda s: sampler_weights(s, stack, POLICY))
        assert held == [sampler_weights(native.sampler(source), stack, POLICY)] * (1 + workers)
        assert configs.updates_made(algo, stack, POLICY) == configs.updates_made(
            source, stack, POLICY
        )
        results = [algo.train() for _ in range(2)]
    figures = metrics(results[0])
    assert (figures.env_steps_lifetime, figures.env_steps_this_iter) == (72, 24)
    assert figures.training_iteration == 3
    assert list(map(lifetime_steps, results)) == [72, 96]  # RLlib's own, which schedules read


def test_from_checkpoint(trained, stack):
    source, path, _ = trained
    with native.stopping(from_checkpoint(path)) as algo:
        np.testing.assert_allclose(actions(algo), actions(source), atol=1e-6)
        assert metrics(algo.train()).env_steps_lifetime == 72


def test_a_checkpoint_that_plain_rllib_wrote(trained, spare, stack):
    source, _, plain = trained
    restore(spare, plain)
    np.testing.assert_array_equal(outputs(spare, stack, POLICY), outputs(source, stack, POLICY))
    spare.train()
    import_weights(spare, plain)
    np.testing.assert_array_equal(outputs(spare, stack, POLICY), outputs(source, stack, POLICY))
    np.testing.assert_allclose(actions(spare), actions(source), atol=1e-6)


def rewritten(path, tmp_path, **changes):
    copy = Path(shutil.copytree(path, tmp_path / "copy"))
    contents = {**json.loads((copy / manifest.MANIFEST).read_text()), **changes}
    del contents["checksum"]
    (copy / manifest.MANIFEST).write_text(json.dumps({**contents, "checksum": checksum(contents)}))
    return copy


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"ray": "1.10.0"}, "written by Ray 1.10.0.*import_weights"),
        ({"python": "3.7.1"}, "Python 3.7.1.*import_weights"),
        ({"format": 99}, "format version 99.*Upgrade"),
    ],
)
def test_another_origin_is_refused(trained, spare, stack, tmp_path, changes, complaint):
    before = outputs(spare, stack, POLICY)
    with pytest.raises(CheckpointError, match=complaint):
        restore(spare, rewritten(trained[1], tmp_path, **changes))
    np.testing.assert_array_equal(outputs(spare, stack, POLICY), before)


def test_another_stack_is_refused(trained, stack):
    configs.need("new_stack", None)
    with built(config_for("new" if stack == "old" else "old")) as other:
        for path in trained[1:]:
            with pytest.raises(CheckpointError, match="API stack.*import_weights"):
                restore(other, path)


def test_a_failed_save_leaves_the_earlier_one_whole(trained, monkeypatch):
    source, path, _ = trained
    listing = sorted(path.parent.rglob("*"))
    for fault, raised in (
        (OSError(errno.ENOSPC, "full"), CheckpointError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ):

        def fail(*args, fault=fault):
            raise fault

        monkeypatch.setattr(os, "fsync", fail)
        with pytest.raises(raised):
            save(source, path.parent)
        assert sorted(path.parent.rglob("*")) == listing
    assert manifest.read_manifest(path)["iteration"] == 2


def damaged(data, draw):
    at = draw(st.integers(0, max(len(data) - 1, 0)))
    if draw(st.booleans()):
        return data[:at]
    return data[:at] + bytes([data[at] ^ draw(st.integers(1, 255))]) + data[at + 1 :]


@given(data=st.data(), has_manifest=st.booleans())
def test_damage_gives_only_rlshims_errors(trained, spare, tmp_path_factory, data, has_manifest):
    path, scratch = trained[1], tmp_path_factory.mktemp("damage")
    copy = Path(shutil.copytree(path, scratch / "copy"))
    if not has_manifest:
        (copy / manifest.MANIFEST).unlink()
    files = [f for f in sorted(copy.rglob("*")) if f.is_file() and f.stat().st_size]
    weighty = [f for f in files if "connector" not in str(f) and f.name != manifest.MANIFEST]
    file = data.draw(st.sampled_from(weighty))
    file.write_bytes(damaged(file.read_bytes(), data.draw))
    if has_manifest:
        with pytest.raises(CheckpointError, match="damaged"):
            restore(spare, copy)
    else:  # without checksums, a changed number or an unread file can pass
        try:
            assert Path(export_weights(copy, scratch / "weights")).is_file()
        except CheckpointError:
            assert not (scratch / "weights").exists()


@pytest.mark.parametrize("name", ["missing", "empty", "notes.txt"])
def test_what_is_no_checkpoint(spare, tmp_path, name):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("hello")
    for load in (from_checkpoint, lambda p: restore(spare, p), lambda p: import_weights(spare, p)):
        with pytest.raises(CheckpointError, match=name):
            load(tmp_path / name)
