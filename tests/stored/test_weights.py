"""`export_weights` and `import_weights`."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlshim
from rlshim import export_weights, import_weights
from rlshim._files import unpickling as inert
from rlshim._files import weights_file
from rlshim._stacks.choice import stack_of
from rlshim.errors import CheckpointError
from tests.integration.test_checkpoints import damaged
from tests.support import configs, native
from tests.support.configs import built, tiny
from tests.support.origins import FIXTURES, WHOLE_CHECKPOINTS
from tests.support.outputs import FlatSteering, Mixed, Steering, outputs

pytestmark = pytest.mark.usefixtures("local_ray")
POLICY = "shared_policy"


@pytest.mark.parametrize(
    ("algorithm", "env", "model"),
    [
        ("PPO", Steering, {"vf_share_layers": True, "fcnet_hiddens": [8, 5], "free_log_std": True}),
        ("APPO", Mixed, {"vf_share_layers": False}),
        ("DQN", Mixed, {"head_fcnet_hiddens": [5]}),
        ("SAC", FlatSteering, {"fcnet_activation": "relu"}),
    ],
    ids=["PPO", "APPO", "DQN", "SAC"],
)
def test_weights_cross_between_the_stacks(algorithm, env, model, tmp_path):
    configs.need(algorithm, "new")
    if algorithm == "PPO" and native.RAY < (2, 38):
        model = {**model, "free_log_std": False}
    old_config, new_config = (tiny(env, s, algorithm, model_config=model) for s in ("old", "new"))
    with built(old_config) as old, built(new_config.debugging(seed=1)) as new:
        file = export_weights(old, tmp_path / "old.safetensors")
        if algorithm == "SAC" and hasattr(
            configs.network(new, "new", POLICY).qf_encoder, "fusion_layers"
        ):
            with pytest.raises(CheckpointError, match="particular to its API stack"):
                import_weights(new, file)
            return
        export_weights(new, tmp_path / "new.safetensors")
        if not configs.learner_of(new):
            pytest.skip("the learner is remote on this release, so its outputs cannot be read here")
        before = {
            "old": outputs(old, "old", POLICY, algorithm),
            "new": outputs(new, "new", POLICY, algorithm),
        }
        assert not np.allclose(before["old"], before["new"], atol=1e-4)
        import_weights(new, file)
        import_weights(old, tmp_path / "new.safetensors")
        np.testing.assert_allclose(outputs(new, "new", POLICY, algorithm), before["old"], atol=1e-5)
        np.testing.assert_allclose(outputs(old, "old", POLICY, algorithm), before["new"], atol=1e-5)


@pytest.fixture(scope="module")
def two_policies(stack, local_ray):
    with built(tiny(Mixed, stack, policies={"a", "b"})) as algo:
        yield algo


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURES.glob("*-*")))
def test_files_of_format_1_and_of_other_releases_still_load(two_policies, stack, name):
    expected = json.loads((FIXTURES / "outputs.json").read_text())[name]
    import_weights(two_policies, FIXTURES / name, policies={POLICY: "b"})
    np.testing.assert_allclose(outputs(two_policies, stack, "b"), expected, atol=1e-5)


@pytest.mark.parametrize("folder", WHOLE_CHECKPOINTS, ids=lambda folder: folder.name)
def test_a_stored_checkpoint_still_trains_on(folder, tmp_path, monkeypatch):
    native.require_origin(folder)
    monkeypatch.chdir(tmp_path)
    expected = json.loads((FIXTURES / "outputs.json").read_text())[folder.name]
    with native.stopping(rlshim.from_checkpoint(folder)) as algo:
        found = outputs(algo, stack_of(algo).name, POLICY)
        np.testing.assert_allclose(found, expected, atol=1e-5)
        figures = rlshim.metrics(algo.train())
    assert (figures.training_iteration, figures.episode_len_mean) == (2, 3)


def change_space(snapshot):
    snapshot.spaces["observation"] = snapshot.spaces["observation"][:1]
    snapshot.spaces["observation"][0]["parts"].reverse()


FILTER = {
    "count": 1,
    "mean": [0] * 6,
    "squares": [0] * 6,
    "clip": None,
    "demean": True,
    "destd": True,
}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (
            lambda s: s.tensors.update({"logits.0.bias": np.zeros(9)}),
            r"shape of logits.0.bias: saved \(9,\)",
        ),
        (lambda s: s.tensors.pop("critic.0.bias"), "shape of critic.0.bias: saved nothing"),
        (
            lambda s: s.activations.update({"actor.0": "relu"}),
            "activation after actor.0: saved relu, built tanh",
        ),
        (change_space, "observation space"),
        (lambda s: s.filters.append([None, FILTER]), "filter: saved MeanStdFilter, built none"),
    ],
)
def test_a_mismatch_is_refused_by_name_and_nothing_loads(
    two_policies, stack, tmp_path, change, complaint
):
    file = Path(export_weights(two_policies, tmp_path / "weights"))
    snapshots = weights_file.read(file)
    snapshots["a"].tensors["logits.0.bias"] = np.ones(3, np.float32)
    change(snapshots["b"])
    weights_file.write(file, snapshots)
    before = outputs(two_policies, stack, "a")
    with pytest.raises(CheckpointError, match=complaint):
        import_weights(two_policies, file)
    np.testing.assert_array_equal(outputs(two_policies, stack, "a"), before)


def test_policies_must_be_chosen_when_the_sets_differ(two_policies, stack, tmp_path):
    file = export_weights(two_policies, tmp_path / "a", policies=["a"])
    with pytest.raises(CheckpointError, match="Choose with policies"):
        import_weights(two_policies, file)
    import_weights(two_policies, file, policies={"a": "b"})
    np.testing.assert_array_equal(
        outputs(two_policies, stack, "a"), outputs(two_policies, stack, "b")
    )


def test_other_networks_move_by_name(stack, tmp_path):
    config = tiny(Mixed, stack, model_config={"use_lstm": True, "lstm_cell_size": 4})
    with built(config) as source, built(config.copy().debugging(seed=1)) as target:
        import_weights(target, export_weights(source, tmp_path / "lstm"))
        states = [configs.network(algo, stack, POLICY).state_dict() for algo in (source, target)]
    assert any("lstm" in name for name in states[0])
    assert all((states[1][name] == value).all() for name, value in states[0].items())


@given(data=st.data())
def test_a_damaged_weights_file_is_refused(two_policies, tmp_path_factory, data):
    file = tmp_path_factory.mktemp("damage") / "weights"
    whole = (FIXTURES / "format1-weights.safetensors").read_bytes()
    file.write_bytes(damaged(whole, data.draw))
    with pytest.raises(CheckpointError):
        import_weights(two_policies, file, policies={POLICY: "a"})


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_that_would_create_a_file_does_not(tmp_path):
    weights = {"head": np.arange(3.0)}
    worker = {
        "state": {"p": {"weights": weights, "extra": Trap(tmp_path / "inner")}},
        "filters": {},
    }
    state = {"worker": pickle.dumps(worker), "extra": Trap(tmp_path / "outer")}
    (tmp_path / "checkpoint-1").write_bytes(pickle.dumps(state))
    file = Path(export_weights(tmp_path, tmp_path / "weights"))
    assert list(weights_file.read(file)["p"].tensors["head"]) == [0, 1, 2]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint-1", "weights"]


def test_limits_of_size_and_nesting(tmp_path):
    file = tmp_path / "checkpoint-1"
    file.write_bytes(pickle.EMPTY_TUPLE + pickle.TUPLE1 * 10**5 + pickle.STOP)
    with pytest.raises(CheckpointError, match="nesting is past the limit"):
        export_weights(tmp_path, tmp_path / "weights")
    with file.open("wb") as stream:
        stream.truncate(inert.MAX_BYTES + 1)  # sparse
    with pytest.raises(CheckpointError, match="size limit"):
        export_weights(tmp_path, tmp_path / "weights")
