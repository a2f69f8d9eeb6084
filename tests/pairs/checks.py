"""For each feature, a check that it has taken effect. The counts come from the envs' own ledger."""

import os

import numpy as np
import pyarrow.parquet
import pytest

import rlshim
from rlshim import Actor, metrics
from rlshim._stacks.choice import stack_of
from rlshim._weights.folder import Checkpoint
from rlshim._weights.portable import take_snapshot
from tests.pairs import world
from tests.pairs.combinations import REPLAYING
from tests.pairs.run import GAMMA, SCORE
from tests.support import configs


def algorithm(run, name):
    assert name in type(run.algo).__name__.upper()
    losses = [x for result in run.results for x in metrics(result).losses.values()]
    assert np.isfinite([*losses, *run.weights()]).all()


def stack(run, name):
    assert configs.stack_name(run.algo) == name


def env(run, kind):
    reported = list(map(metrics, run.results))
    returns = {x.episode_return_mean for x in reported} - {None}
    assert returns == {world.episode_return(kind)}
    played, counted = run.entries(role="training"), reported[-1].env_steps_lifetime
    assert counted == sum(x.env_steps_this_iter for x in reported) <= len(played)
    ended = sum(x.episodes_this_iter for x in reported)
    assert ended <= sum(x["t"] == world.LENGTH for x in played)
    if not run.combination.remote_runner:  # or else it samples ahead
        envs = len({x["env"] for x in played})
        assert len(played) - counted <= envs * world.LENGTH
        assert ended >= sum(x["t"] == world.LENGTH for x in played) - envs


def network(run, kind):
    names = " ".join(map(str, _learners(run, lambda x: list(x.state_dict()))[0]))
    assert ("rlshim_default" in names) == (kind == "default" and run.combination.algorithm != "SAC")
    assert bool(run.entries(role="network")) == (kind in ("Network", "TorchModelV2"))


def observations(run, kind):
    """The policy tells the steps apart, and an image has a CNN."""
    outputs = [
        Actor(run.algo, run.policy_id).predict(x, **mask).outputs for x, mask in run.episode()
    ]
    assert not np.array_equal(outputs[0], outputs[1])
    if kind == "image" and run.combination.network in ("default", "Network"):
        has_cnn = any(x.ndim == 4 for x in take_snapshot(run.algo, run.policy_id).tensors.values())
        assert has_cnn or run.combination.algorithm == "SAC"


def actions(run, kind):
    for seen, mask in run.episode():
        action = Actor(run.algo, run.policy_id).act(seen, explore=True, **mask)
        assert world.ACTIONS[kind].contains(
            action[0] if run.combination.env == "groups" else action
        )


def mask(run, place):
    assert not run.entries(is_forbidden=True)


def lstm(run, _):
    (first, first_mask), (second, second_mask), _ = run.episode()
    fresh, used = Actor(run.algo, run.policy_id), Actor(run.algo, run.policy_id)
    used.act(first, **first_mask)
    assert not np.array_equal(*(x.predict(second, **second_mask).outputs for x in (fresh, used)))


def central_critic(run, _):
    seen, mask = next(run.episode())
    predict = Actor(run.algo, run.policy_id).predict
    values = {predict(seen, global_state=np.full(3, x), **mask).value for x in (-5.0, 5.0)}
    assert len(values) == 2


def filter(run, _):
    ((_, statistics),) = take_snapshot(run.algo, run.policy_id).filters
    means = world.numbers_in(statistics["mean"])
    assert world.OFFSET < means.max() < world.OFFSET + world.LENGTH


def n_step(run, _):
    sums = {reward / (1 + run.combination.rewritten_rewards) for reward in _replayed_rewards(run)}
    assert 1 + GAMMA in sums and sums <= {1, 1 + GAMMA, 1 + GAMMA + GAMMA**2}


def _replayed_rewards(run):
    buffer = run.algo.local_replay_buffer
    if run.combination.stack == "new":
        drawn = buffer.sample(300, n_step=run.algo.config.n_step, gamma=GAMMA)
        return {round(float(x.get_rewards(0)), 4) for x in drawn}
    return {round(float(x["rewards"][0]), 4) for x in buffer.replay_buffers[run.policy_id]._storage}


def extra_loss(run, _):
    tensors = take_snapshot(run.algo, run.policy_id).tensors
    assert next(x for name, x in tensors.items() if name.endswith("pulled")) > 0
    seen = {reward for entry in run.entries(role="loss") for reward in entry["rewards"]}
    if run.combination.network != "TorchModelV2":
        assert min(seen) == 1 + run.combination.rewritten_rewards


def rewritten_rewards(run, _):
    """Each action is paid 1, and the hook sees it once."""
    calls, played = run.entries(role="hook"), run.entries(role="training")
    assert all(call["paid"] == call["rows"] for call in calls)
    rewritten, counted = sum(x["rows"] for x in calls), metrics(run.results[-1]).env_steps_lifetime
    assert counted / 2 <= rewritten <= sum(x["actions"] for x in played)
    if run.combination.algorithm in REPLAYING:
        assert min(_replayed_rewards(run)) == 2


def layer_norms(run, _):
    tensors = take_snapshot(run.algo, run.policy_id).tensors
    assert any((x != 1).any() for name, x in tensors.items() if name.endswith("0.norm.weight"))


def simulator(run, _):
    """The env's steps are played in the simulator's own thread."""
    assert {x["thread"][:9] for x in run.entries(role="training")} == {"Simulator"}


def odd_sizes(run, _):
    if run.combination.algorithm == "PPO":
        assert min(metrics(x).env_steps_this_iter for x in run.results) >= 23


def several_envs(run, _):
    assert len({x["env"] for x in run.entries(role="training")}) == 2 * (
        1 + run.combination.restore
    )


def remote_runner(run, _):
    assert os.getpid() not in {x["process"] for x in run.entries(role="training")}


def two_learners(run, _):
    if run.combination.stack == "old":
        assert len(run.algo.get_policy(run.policy_id).model_gpu_towers) == 2
    elif run.combination.algorithm in ("PPO", *REPLAYING):  # the others learn on meanwhile
        first, second = _learners(run, lambda x: [p.detach().numpy() for p in x.parameters()])
        assert np.allclose(world.numbers_in(first), world.numbers_in(second), atol=1e-6)
    else:
        assert len(_learners(run, lambda _: None)) == 2


def league(run, kind):
    returns = {}
    for result in run.results:
        returns.update(metrics(result).policy_return_mean)
    opponent = "past" if kind == "added" else "rare"
    assert returns[opponent] == len(world.TURNS[run.combination.env]["b"])
    if kind == "added":
        assert np.array_equal(run.weights("past"), run.past_weights)


def evaluation(run, kind):
    episodes = 2 if kind == "runners" else 1
    for result in run.results:
        evaluated = metrics(result).evaluation
        assert evaluated.episode_return_mean == world.episode_return(run.combination.env)
        if kind == "function":
            assert evaluated.custom["score"] == result["evaluation"]["score"] == SCORE
        else:
            assert evaluated.episodes_this_iter == episodes
    assert len(run.entries(role="evaluation", t=world.LENGTH)) == episodes * len(run.results)


def restore(run, _):
    saved = Checkpoint(run.checkpoint).snapshots[run.policy_id].tensors
    assert np.array_equal(world.numbers_in(dict(saved)), run.restored_weights)
    after = metrics(run.results[run.iterations_before])
    assert after.training_iteration == run.iterations_before + 1
    assert after.env_steps_lifetime == run.saved_steps + after.env_steps_this_iter


def loaded_actor(run, _):
    configs.wait_until_still(run.algo, run.policy_id)
    file = rlshim.export_weights(run.algo, run.folder / "weights.safetensors")
    own = run.network_class() if run.combination.network == "Network" else None
    try:
        loaded = Actor.load(file, run.policy_id, own)
    except rlshim.errors.RlshimError as error:
        assert (
            run.combination.network in ("TorchModelV2", "rllib")
            or run.combination.algorithm == "SAC"
        ), error
        assert "Actor(" in str(error), "the refusal names no route"
        return
    live = Actor(run.algo, run.policy_id)
    for seen, mask in run.episode():
        assert loaded.predict(seen, **mask).outputs == pytest.approx(
            live.predict(seen, **mask).outputs, abs=1e-4
        )
        assert world.numbers_in(loaded.act(seen, **mask)) == pytest.approx(
            world.numbers_in(live.act(seen, **mask)), abs=1e-4
        )


def recording(run, _):
    """It comes last, since the algorithm writes its last rows as it stops."""
    run.algo.stop()
    run.algo = None
    rows = [x for file in run.folder.glob("recording/*/*.parquet") for x in _rows_of(file)]
    played = run.entries(role="training")
    under_way = len({x["env"] for x in played}) * len(world.TURNS[run.combination.env])
    assert (
        0
        <= sum(x["actions"] for x in played) - len(rows)
        <= under_way * (1 + 20 * run.combination.remote_runner)
    )
    assert {row["rewards"] for row in rows} == {1.0}
    if run.combination.algorithm != "DQN":
        assert np.mean([row["action_logp"] is not None for row in rows]) > 0.5


def _rows_of(file):
    columns = pyarrow.parquet.read_table(file, columns=["rewards", "action_logp"]).to_pydict()
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def _learners(run, function):
    return stack_of(run.algo).learner.on_learners(run.algo, run.policy_id, function)
