"""Notes the public members of this old Ray's objects: `python -m scripts.old_members`.

Run it on each release of `ORACLES`. It rewrites that release's part of `old_members.json`.
"""

import json

from ray import tune
from ray.tune.utils import flatten_dict

from rlshim._check.training import local_cluster
from rlshim._releases.old_members import FILE
from rlshim._releases.rllib_names import default_callbacks
from tests.support import native


def public(thing):
    return sorted(name for name in dir(thing) if not name.startswith("_"))


def members_of_this_release():
    found = {}

    class Looking(default_callbacks()):
        def on_episode_end(self, *, episode, base_env, **_):
            found.update(episode=public(episode), base_env=public(base_env))

    settings = {"multi": False, "batch": 100, "fragment": 100, "callbacks": Looking}
    with native.ppo("CartPole-v1", "old", **settings) as algo:
        result = {key: value for key, value in algo.train().items() if key != "config"}
        found.update(algorithm=public(algo), policy=public(algo.get_policy()))
        found.update(workers=public(algo.workers), worker=public(algo.workers.local_worker()))
    analysis = tune.run(lambda config: {"score": 1}, verbose=0)
    found.update(analysis=public(analysis), trial=public(analysis.trials[0]))
    return {**found, "result": sorted(flatten_dict(result))}


def main():
    table = json.loads(FILE.read_text())
    with local_cluster():
        found = members_of_this_release()
    table["{}.{}".format(*native.RAY)] = {kind: " ".join(found[kind]) for kind in sorted(found)}
    FILE.write_text(json.dumps(table, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
