"""One script's use of each member that is served. `python -m tests.old_ray.questions` asks plain
RLlib, and stores its answers."""

import copy
import json
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import tree
from ray import tune
from ray.tune.utils import flatten_dict

from rlshim._check.training import local_cluster
from rlshim._releases.old_members import is_served, members
from rlshim._releases.rllib_names import algorithm_class, default_callbacks
from tests.old_ray import world
from tests.old_ray.world import FLAT, SEEN, Market
from tests.support import native

ANSWERS = Path(__file__).with_name("answers")
# These differ from run to run, or by what each release computes, so only their presence counts.
VARYING = (
    "date",
    "host",
    "node",
    "pid",
    "time_",
    "timestamp",
    "trial_id",
    "_loss",
    "cur_kl",
    "_var",
    "gnorm",
)


def describe(env):
    return [isinstance(env, Market), env.env, env.size]


def numbers(weights):
    return sorted(np.hstack([np.ravel(x) for x in tree.flatten(weights)]))


def acted(result):
    action, state, extras = result
    return [action, state, extras["action_dist_inputs"], extras["vf_preds"]]


def with_doubled(holder, read):
    """Return what is read while the weights are twice as large."""
    before = tree.map_structure(np.array, holder.get_weights())
    holder.set_weights(tree.map_structure(lambda x: 2 * x, before))
    try:
        return read()
    finally:
        holder.set_weights(before)


def exported(export):
    with tempfile.TemporaryDirectory() as folder:
        export(folder)
        return os.listdir(folder).count("model.pt")


def added_and_removed(algo):
    added = algo.add_policy("r", type(algo.get_policy("p")), policies_to_train=["p"])
    added.set_state(algo.get_policy("p").get_state())
    action = algo.get_policy("r").compute_single_action(FLAT)[0]
    algo.remove_policy("r")
    return [action, algo.get_policy("r") is None]


def restored(algo, path):
    algo.restore(path)
    return algo.compute_single_action(SEEN, policy_id="p")


def rebuilt(api, path):
    with native.stopping(api.PPO.from_checkpoint(path)) as again:
        return again.compute_single_action(SEEN, policy_id="p")


def of_algorithm(api, algo, path):
    act = lambda: algo.compute_single_action(SEEN, policy_id="p")  # noqa: E731
    return {
        "compute_single_action": act,
        "compute_action": lambda: algo.compute_action(SEEN, policy_id="p"),
        "compute_actions": lambda: algo.compute_actions({"a": SEEN}, policy_id="p"),
        "config": lambda: [algo.config["train_batch_size"], algo.config["env_config"]],
        "env_creator": lambda: algo.env_creator(algo.workers.local_worker().env_context).size,
        "evaluate": lambda: algo.evaluate()["evaluation"]["episode_reward_mean"],
        "evaluation_workers": lambda: algo.evaluation_workers.foreach_env(describe),
        "export_policy_model": lambda: exported(lambda x: algo.export_policy_model(x, "p")),
        "get_default_config": lambda: api.PPO.get_default_config()["gamma"],
        "get_policy": lambda: [algo.get_policy("p") is algo.get_policy("p"), algo.get_policy("x")],
        "get_weights": lambda: [list(algo.get_weights(["p"])), numbers(algo.get_weights(["p"]))],
        "set_weights": lambda: with_doubled(algo, act),
        "logdir": lambda: sorted({"params.pkl", "result.json"} & set(os.listdir(algo.logdir))),
        "save": lambda: os.path.exists(path),
        "restore": lambda: with_doubled(algo, lambda: restored(algo, path)),
        "from_checkpoint": lambda: rebuilt(api, path),
        "workers": lambda: describe(algo.workers.local_worker().env),
        **dict.fromkeys(("train", "iteration"), lambda: algo.iteration),
        **dict.fromkeys(("add_policy", "remove_policy"), lambda: added_and_removed(algo)),
    }


def of_policy(api, policy, path):
    def through_model():
        outputs, _ = policy.model({"obs": torch.tensor(FLAT[None])})
        mode = policy.dist_class(outputs, policy.model).deterministic_sample()
        return [outputs, policy.model.value_function(), mode]

    def with_own_state():
        state = {**policy.get_state(), "weights": copy.deepcopy(policy.get_weights())}
        return with_doubled(policy, lambda: policy.set_state(state) or act())

    act, rows = lambda: acted(policy.compute_single_action(FLAT)), np.stack([FLAT, FLAT / 2])
    load = lambda: api.load_policies(path)["p"].compute_single_action(FLAT, explore=False)  # noqa: E731
    return {
        "action_space": lambda: [policy.action_space.low, policy.action_space.high],
        "observation_space": lambda: policy.observation_space.shape,
        "compute_single_action": act,
        "compute_actions": lambda: acted(policy.compute_actions(rows)),
        "compute_actions_from_input_dict": lambda: acted(
            policy.compute_actions_from_input_dict({"obs": rows})
        ),
        "config": lambda: policy.config["gamma"],
        "device": lambda: str(policy.device),
        "framework": lambda: policy.framework,
        **dict.fromkeys(("model", "dist_class"), through_model),
        "entropy_coeff": lambda: policy.entropy_coeff,
        "kl_coeff": lambda: policy.kl_coeff,
        "export_model": lambda: exported(policy.export_model),
        "from_checkpoint": lambda: acted(load()),
        "get_initial_state": lambda: policy.get_initial_state(),
        "is_recurrent": lambda: policy.is_recurrent(),
        "num_state_tensors": lambda: policy.num_state_tensors(),
        "get_weights": lambda: numbers(policy.get_weights()),
        "set_weights": lambda: with_doubled(policy, act),
        **dict.fromkeys(("get_state", "set_state"), with_own_state),
    }


def of_either(holder):
    """A worker and a set of workers have these alike."""
    policy_id = lambda policy, name: name  # noqa: E731
    return {
        "foreach_env": lambda: holder.foreach_env(describe),
        "foreach_env_with_context": lambda: holder.foreach_env_with_context(
            lambda env, context: [env.size, context["size"], context.vector_index]
        ),
        "foreach_policy": lambda: sorted(holder.foreach_policy(policy_id)),
        "foreach_policy_to_train": lambda: holder.foreach_policy_to_train(policy_id),
        "foreach_trainable_policy": lambda: holder.foreach_trainable_policy(policy_id),
    }


def of_workers(workers):
    return {
        **of_either(workers),
        "foreach_worker": lambda: workers.foreach_worker(lambda worker: describe(worker.env)),
        "foreach_worker_with_id": lambda: workers.foreach_worker_with_id(lambda i, worker: i),
        "foreach_worker_with_index": lambda: workers.foreach_worker_with_index(lambda worker, i: i),
        "local_worker": lambda: workers.local_worker().worker_index,
        "num_remote_workers": lambda: workers.num_remote_workers(),
        "sync_weights": lambda: workers.sync_weights(),
    }


def of_worker(worker):
    def with_another_mapping():
        worker.set_policy_mapping_fn(lambda *args, **kwargs: "q")
        found = worker.policy_mapping_fn("a", None, worker=worker)
        worker.set_policy_mapping_fn(world.by_agent)
        return found

    act = lambda policy: policy.compute_single_action(FLAT)[0]  # noqa: E731
    return {
        **of_either(worker),
        "apply": lambda: worker.apply(lambda given: describe(given.env)),
        "async_env": lambda: list(map(describe, worker.async_env.envs)),
        "config": lambda: worker.config["gamma"],
        "policy_config": lambda: worker.policy_config["gamma"],
        "env": lambda: describe(worker.env),
        "env_context": lambda: [dict(worker.env_context), worker.env_context.worker_index],
        "filters": lambda: worker.filters["p"](FLAT, update=False),
        "preprocessors": lambda: worker.preprocessors["p"].transform(SEEN),
        "for_policy": lambda: worker.for_policy(act, "p"),
        "get_policy": lambda: act(worker.get_policy("p")),
        "policy_map": lambda: sorted(worker.policy_map.keys()),
        "get_weights": lambda: numbers(worker.get_weights(["p"])),
        "set_weights": lambda: with_doubled(worker, lambda: act(worker.get_policy("p"))),
        "num_workers": lambda: worker.num_workers,
        "worker_index": lambda: worker.worker_index,
        **dict.fromkeys(("policy_mapping_fn", "set_policy_mapping_fn"), with_another_mapping),
    }


def of_episode(episode):
    plain = "length total_reward total_env_steps env_id custom_metrics hist_data media user_data"
    by_agent = "action done info observation raw_obs reward".split()
    return {
        **{name: lambda name=name: getattr(episode, name) for name in plain.split()},
        **{f"last_{x}_for": lambda x=x: getattr(episode, f"last_{x}_for")("a") for x in by_agent},
        "last_action_for": lambda: np.shape(episode.last_action_for("a")),
        "agent_rewards": lambda: sorted(episode.agent_rewards.items()),
        "episode_id": lambda: len({episode.episode_id}),
        "get_agents": lambda: sorted(episode.get_agents()),
        "policy_for": lambda: episode.policy_for("b"),
    }


def of_base_env(base_env):
    return {
        "get_sub_environments": lambda: list(map(describe, base_env.get_sub_environments())),
        "get_unwrapped": lambda: list(map(describe, base_env.get_unwrapped())),
    }


def of_analysis(analysis):
    def is_saved(path):
        return os.path.exists(path if isinstance(path, str) else path.to_directory())

    best, found = ("episode_reward_mean", "max"), lambda: analysis.get_best_trial()
    return {
        "best_checkpoint": lambda: is_saved(analysis.best_checkpoint),
        "get_best_checkpoint": lambda: is_saved(analysis.get_best_checkpoint(found(), *best)),
        "get_last_checkpoint": lambda: is_saved(analysis.get_last_checkpoint()),
        "get_trial_checkpoints_paths": lambda: [
            [os.path.exists(path), number]
            for path, number in analysis.get_trial_checkpoints_paths(found(), "training_iteration")
        ],
        "best_config": lambda: analysis.best_config["env_config"],
        "get_best_config": lambda: analysis.get_best_config(*best)["sgd_minibatch_size"],
        "best_logdir": lambda: "params.json" in os.listdir(analysis.best_logdir),
        "get_best_logdir": lambda: "params.pkl" in os.listdir(analysis.get_best_logdir(*best)),
        "best_result": lambda: analysis.best_result["episode_reward_mean"],
        "best_trial": lambda: analysis.best_trial == analysis.trials[0],
        "get_best_trial": lambda: found().last_result["timesteps_total"],
        "dataframe": lambda: list(analysis.dataframe()["episode_reward_mean"]),
        "results": lambda: [x["episodes_total"] for x in analysis.results.values()],
        "trials": lambda: len(analysis.trials),
    }


def of_trial(trial):
    return {
        "checkpoint": lambda: os.path.exists(
            getattr(trial.checkpoint, "value", None) or trial.checkpoint.dir_or_data
        ),
        "config": lambda: trial.config["num_sgd_iter"],
        "last_result": lambda: trial.last_result["episode_len_mean"],
        "local_dir": lambda: os.path.basename(trial.logdir) in os.listdir(trial.local_dir),
        "logdir": lambda: "progress.csv" in os.listdir(trial.logdir),
        "status": lambda: trial.status,
        "trial_id": lambda: trial.trial_id in os.path.basename(trial.logdir),
    }


def of_result(result):
    flat = flatten_dict({key: value for key, value in result.items() if key != "config"})
    paths = {name: name.replace("default_policy", "p") for name in members("result")}

    def read(path):
        return flat[path] is not None if any(word in path for word in VARYING) else flat[path]

    return {name: lambda path=path: read(path) for name, path in paths.items()}


def plain_data(value):
    if isinstance(value, dict):
        return {str(key): plain_data(part) for key, part in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(plain_data, value))
    if hasattr(value, "tolist"):
        return plain_data(value.tolist())
    return round(value, 4) + 0.0 if isinstance(value, float) else value


def answers_of(api, *, with_tune, settings=()):
    """Return by `kind.member` the answer, or else the error."""
    found = {}

    def ask(kind, questions):
        for name, question in questions.items():
            if is_served(kind, name) and f"{kind}.{name}" not in found:
                try:
                    found[f"{kind}.{name}"] = plain_data(question())
                except Exception as error:
                    found[f"{kind}.{name}"] = error

    class Asking(api.DefaultCallbacks):
        def on_episode_end(self, *, worker, base_env, episode, **kwargs):
            ask("episode", of_episode(episode))
            ask("base_env", of_base_env(base_env))

    with tempfile.TemporaryDirectory() as folder:
        with native.stopping(api.PPO(config={**world.config(Asking), **dict(settings)})) as algo:
            ask("result", of_result(algo.train()))
            path = algo.save(folder)
            ask("algorithm", {"restore": of_algorithm(api, algo, path)["restore"]})
            ask("policy", of_policy(api, algo.get_policy("p"), path))
            ask("workers", of_workers(algo.workers))
            ask("worker", of_worker(algo.workers.local_worker()))
            ask("algorithm", of_algorithm(api, algo, path))
        found["algorithm.stop"] = None
        if with_tune:
            options = {"metric": "episode_reward_mean", "mode": "max", "checkpoint_at_end": True}
            options.update({api.storage: folder, "stop": {"episodes_total": 2}, "verbose": 0})
            config = {**world.config(api.DefaultCallbacks), **dict(settings)}
            analysis = api.tune.run("PPO", config=config, **options)
            asked = of_analysis(analysis)
            if native.RAY < (2, 0) and api.tune is tune:  # there, these three look for a bucket
                asked = {name: x for name, x in asked.items() if not name.endswith("checkpoint")}
            ask("analysis", asked)
            ask("trial", of_trial(analysis.trials[0]))
    return found


def plain_answers(*, with_tune):
    """Return those that this old release can give."""
    from ray.rllib.policy.policy import Policy

    api = SimpleNamespace(
        PPO=algorithm_class("PPO"), DefaultCallbacks=default_callbacks(), tune=tune
    )
    api.load_policies = lambda path: Policy.from_checkpoint(getattr(path, "checkpoint", path))
    api.storage = "local_dir" if native.RAY < (2, 7) else "storage_path"
    hybrid = ("_enable_rl_module_api", "_enable_learner_api") if native.RAY == (2, 6) else ()
    found = answers_of(api, with_tune=with_tune, settings=dict.fromkeys(hybrid, False))
    return {name: x for name, x in sorted(found.items()) if not isinstance(x, Exception)}


if __name__ == "__main__":
    with local_cluster():
        lines = [
            f"{json.dumps(k)}: {json.dumps(x)}" for k, x in plain_answers(with_tune=True).items()
        ]
    ANSWERS.mkdir(exist_ok=True)
    (ANSWERS / "ray{}.{}.json".format(*native.RAY)).write_text("{\n" + ",\n".join(lines) + "\n}\n")
