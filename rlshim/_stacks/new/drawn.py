"""What rlshim's replay buffer has drawn, and its short way into the learner.

RLlib's learner takes an episode for each transition, and its connectors take those apart again. That
costs as much as the update. So where no connector of the user's would see them, it gets a batch.
"""

from __future__ import annotations

import functools
from typing import Any, Sequence

from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from rlshim._hooks import Order, hook
from rlshim._learning.replay_rows import Transition
from rlshim._releases.members import has, owner_named
from rlshim._releases.settings import DEFAULT_POLICY
from rlshim._stacks.new.tensors import device_of, stacked
from rlshim._types import Algorithm, Batch, Learner


class Drawn(Sequence[SingleAgentEpisode]):
    """To whoever looks into it, it is a list of episodes of one step each."""

    def __init__(
        self, by_policy: dict[str | None, list[Transition]], slots: dict[str | None, list[int]]
    ) -> None:
        self._by_policy = by_policy  # under None for a single agent
        self._slots = slots  # the buffer's own lists, in the order in which priorities come back

    def __len__(self) -> int:
        return sum(map(len, self._by_policy.values()))

    def __getitem__(self, index: Any) -> Any:
        return self._episodes[index]

    def __add__(self, others: Sequence[SingleAgentEpisode]) -> list[SingleAgentEpisode]:
        return [*self, *others]

    @property
    def was_opened(self) -> bool:
        """If so, its episodes may have been changed."""
        return "_episodes" in vars(self)

    @functools.cached_property
    def _episodes(self) -> list[SingleAgentEpisode]:
        pairs = ((name, each) for name, own in self._by_policy.items() for each in own)
        return [_episode(str(number), *pair) for number, pair in enumerate(pairs)]

    def follow_shards(self, learners: int) -> None:
        """RLlib deals the episodes out in turn, and joins the priorities learner by learner."""
        every = (slot for own in self._slots.values() for slot in own)
        slots = dict(zip((episode.id_ for episode in self), every))
        shards = owner_named("minibatch_utils").ShardEpisodesIterator(list(self), learners)
        dealt = [episode for shard in shards for episode in shard]
        for name, own in self._slots.items():
            if own:
                own[:] = [slots[episode.id_] for episode in dealt if episode.module_id == name]

    def as_batch(self, learner: Learner) -> Batch:
        device = device_of(learner)
        batches = {
            name or DEFAULT_POLICY: SampleBatch(_columns(own, device))
            for name, own in self._by_policy.items()
            if (name or DEFAULT_POLICY) in learner.module
        }
        return MultiAgentBatch(batches, len(self))


def _episode(name: str, policy_id: str | None, transition: Transition) -> SingleAgentEpisode:
    """Each has its own id, since rows that share one would be reordered."""
    return SingleAgentEpisode(
        name,
        observations=[transition.obs, transition.next_obs],
        actions=[transition.action],
        rewards=[transition.reward],
        terminated=transition.terminated,
        extra_model_outputs={"weights": [transition.weight], "n_step": [transition.steps]},
        len_lookback_buffer=0,
        agent_id=transition.agent,
        module_id=policy_id,
        multi_agent_episode_id=None if policy_id is None else name,
    )


def _columns(transitions: list[Transition], device: Any) -> dict[str, Any]:
    _, obs, actions, rewards, next_obs, terminateds, weights, steps = zip(*transitions)
    columns = {
        "obs": obs,
        "actions": actions,
        "rewards": rewards,
        "new_obs": next_obs,
        "terminateds": terminateds,
        "truncateds": (False,) * len(transitions),
        "weights": weights,
        "n_step": steps,
    }
    return {name: stacked(rows, device) for name, rows in columns.items()}


def learn_from_batches(algo: Algorithm) -> None:
    older = has("LearnerGroup.update_from_episodes")
    update = functools.partial(_update, _has_stock_connectors(algo))
    hook(algo.learner_group, "update_from_episodes" if older else "update", update, Order.STAND_IN)


def _has_stock_connectors(algo: Algorithm) -> bool:
    """A Learner of the user's may add its own as it is built."""
    if not algo.learner_group.is_local:
        return False
    connectors = algo.learner_group._learner._learner_connector.connectors
    is_stock = all(type(each).__module__.startswith("ray.rllib.connectors") for each in connectors)
    return is_stock and algo.config._learner_connector is None


def _update(takes_batches: bool, group: Any, update: Any, /, *args: Any, **options: Any) -> object:
    drawn = options.get("episodes")
    if not isinstance(drawn, Drawn):
        return update(*(list(x) if isinstance(x, Drawn) else x for x in args), **options)
    if group.config.num_learners > 1:
        drawn.follow_shards(group.config.num_learners)
    if drawn.was_opened or not takes_batches:
        return update(*args, **{**options, "episodes": list(drawn)})
    del options["episodes"]
    if has("LearnerGroup.update_from_episodes"):
        update = group.update_from_batch
    return update(*args, batch=drawn.as_batch(group._learner), **options)
