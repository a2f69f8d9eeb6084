"""The table of named behaviours: in which releases RLlib does what."""

from __future__ import annotations

import functools
from importlib.util import find_spec
from typing import overload

from rlshim._helpers import warn
from rlshim._releases.table import (
    NEWEST,
    OLDEST,
    RELEASES,
    Release,
    Span,
    describe,
    minor_of,
    release_for,
)
from rlshim.errors import RayNotFoundError


class Behaviour:
    """A yes or no on a `Profile`; on the class, the releases where it is yes."""

    def __init__(self, releases: str) -> None:
        self._span = Span(releases)

    @overload
    def __get__(self, profile: None, owner: type) -> Behaviour: ...
    @overload
    def __get__(self, profile: Profile, owner: type) -> bool: ...
    def __get__(self, profile: Profile | None, owner: type) -> Behaviour | bool:
        return self if profile is None else profile.release.minor in self._span

    def __str__(self) -> str:
        return describe([release for release in RELEASES if release.minor in self._span])


class Profile:
    """What one Ray does. The suite probes every behaviour on the real release."""

    def __init__(self, version: str) -> None:
        self.version = version
        self.release: Release = release_for(version)

    # Environments

    # gymnasium in place of gym: reset() gives infos too, and step() tells truncation apart.
    five_value_step = Behaviour("2.3-")
    # The old stack accepts a "__common__" entry in the infos.
    common_info = Behaviour("2.4-")
    # The old stack calls float() on agent ids, and is not prepared for a tuple.
    floats_agent_ids = Behaviour("2.3-2.6")
    # The old stack mixes up the parts of a Dict of actions whose keys are not sorted.
    needs_sorted_actions = Behaviour("1.11")
    # APPO looks for its KL one level deeper than its learner thread puts it, and fails.
    appo_misses_kl = Behaviour("1.11")
    # The old stack fails an assertion after a fragment in which no agent completed a transition.
    trips_on_empty_fragment = Behaviour("2.3-")
    # The new stack keeps the pending action of an idle agent when it cuts an episode.
    cut_keeps_idle_agents = Behaviour("2.41-")
    # The new stack crashes if it cuts an episode in the step in which an idle agent ends.
    cut_trips_on_idle_ending = Behaviour("2.41-2.57")

    # One new-stack runner can hold several multi-agent envs.
    vectorizes_multi_agent = Behaviour("2.43-")

    # API stacks

    # Policy, ModelV2 and RolloutWorker are there, and train.
    old_stack = Behaviour("1.11-")
    # RLModule, Learner and a multi-agent EnvRunner work together.
    new_stack = Behaviour("2.10-")
    # PPO defaults to RLModules sampled by the old workers, unless two flags say no.
    hybrid_by_default = Behaviour("2.6-2.8")
    # api_stack() is the switch; before it, one experimental flag and the runner's class.
    api_stack_method = Behaviour("2.21-")

    # Configs

    # An algorithm's config is an AlgorithmConfig, not a dict, and knows the fragment length "auto".
    config_objects = Behaviour("2.2-")
    # The number of steps before learning starts is a key of the replay buffer's config.
    buffer_delays_learning = Behaviour("2.0")
    # SAC has actor_lr, critic_lr and alpha_lr, which the new stack reads.
    sac_rate_settings = Behaviour("2.36-")

    # The algorithm looks for a word in the replay buffer's type, even if that is a class.
    searches_buffer_type = Behaviour("2.43-")
    # APPO and IMPALA refuse to learn on the CPU of the main process.
    needs_remote_cpu_learner = Behaviour("2.41-2.42")

    # Value targets and updates

    # The old stack's V-trace has each row's next value. Before, it dropped a fragment's last row.
    vtrace_keeps_next_values = Behaviour("2.6-")
    # The new stack's PPO reads the next episode's first value after a termination, if lambda_ < 1.
    gae_reads_next_episode = Behaviour("2.10-2.35")
    # The new stack's PPO bootstraps neither a truncation nor the cut of a batch.
    gae_skips_bootstrap = Behaviour("2.36-2.55")
    # The new stack's APPO multiplies gamma by lambda_.
    vtrace_discounts_by_lambda = Behaviour("2.40")
    # The new stack's APPO and IMPALA learn from sequences.
    recurrent_vtrace = Behaviour("2.35-")
    # The learner thread of APPO and IMPALA waits for a batch in a loop that nothing can end.
    learner_thread_spins = Behaviour("2.40-2.53")
    # vf_clip_param limits how far a value moves, and not its squared error.
    clips_change_of_value = Behaviour("1.11")
    # DQN and SAC run a plan of iterators, in place of a training step.
    replays_in_execution_plan = Behaviour("-1.12")
    # A low training_intensity makes a round sample several times, and a round always updates.
    intensity_sets_samples = Behaviour("2.0-")

    # Models of the new stack

    # They have a config of their own; before, they read the old stack's `model`.
    module_model_config = Behaviour("2.12-")
    # That config has today's keys, and has a dataclass.
    default_model_config = Behaviour("2.38-")
    # An LSTM trains with a value network of its own.
    separate_recurrent_critic = Behaviour("2.11-2.12, 2.24-")
    # Policies may differ in whether they are recurrent, and in the length of their sequences.
    recurrence_per_policy = Behaviour("2.38-")
    # A recurrent module trains on Dict and Tuple observations.
    pads_nested_observations = Behaviour("2.47-")
    # Dict and Tuple actions train.
    nested_actions = Behaviour("2.11-")
    # SAC takes Discrete actions.
    discrete_sac = Behaviour("2.49-")
    # SAC's critic takes images.
    sac_takes_images = Behaviour("2.55-")
    # Replay buffers and double Q take nested observations.
    replays_nested_observations = Behaviour("2.54-")
    # Replay buffers join the cut pieces of an episode in which agents idle.
    replays_idle_agents = Behaviour("2.55-")
    # A weight with one of `checkpoints.LEARNERS_WORDS` in its name never reaches the runners.
    withholds_weights_by_name = Behaviour("2.20-2.36")

    # Env runners

    # The new stack's PPO fills a batch by sampling repeatedly, and counts those steps rightly.
    samples_repeatedly = Behaviour("2.11-2.39, 2.41-2.42, 2.53-")
    local_mode = Behaviour("-2.54")  # of `ray.init`
    actors_run_any_function = Behaviour("2.9-")  # through `__ray_call__`
    vector_modes_in_capitals = Behaviour("2.41-2.51")  # "ASYNC"; later releases take only "async"
    saves_into_given_folder = Behaviour("2.7-")  # and not into a numbered one inside it
    evaluation_function_counts = Behaviour("2.32-")  # the steps that it has played
    infos_precede_actions = Behaviour("2.3-")  # in an old-stack batch, as observations do
    # An algorithm has groups of env runners, and its `workers` only raises.
    env_runner_groups = Behaviour("2.34-")
    # A Learner reports on modules that it did not update, and PPO then fails to read their metrics.
    reports_idle_modules = Behaviour("2.21-2.31")
    # A runner of one agent logs its steps inside its sampling loop, and has no method for that.
    logs_steps_in_its_loop = Behaviour("2.20")
    # A mean that a runner logs cannot be merged unless it has a window.
    means_need_a_window = Behaviour("2.21-2.23")
    # On the old stack, connectors filter the observations by default, with RLlib's filters alone.
    connects_policies = Behaviour("2.3-")
    # PPO's execution plan keeps the rows of those policies alone that were trained at its start.
    ppo_selects_policies_once = Behaviour("1.11")
    # It evaluates after each training step of an iteration, and not once.
    evaluates_in_each_step = Behaviour("-1.13")
    # The new stack evaluates only with `enable_async_evaluation`.
    evaluates_only_async = Behaviour("2.10")
    # The new stack's evaluation fails without a remote runner.
    evaluates_only_remotely = Behaviour("2.10, 2.23-2.24")
    # Under `create_local_env_runner=False`, the new stack fails at its first checkpoint.
    saves_only_with_local_runner = Behaviour("2.47-2.48")

    # Results
    # An algorithm writes its results into its log folder, also without Tune.
    writes_logs = Behaviour("-2.54")

    # Checkpoints

    # Restoring takes the path of a file, and fails on the None in torch 1.12's optimizer state.
    restores_from_file = Behaviour("-1.13")
    # `stop()` leaves the evaluation runners running, and their envs open.
    leaves_evaluation_running = Behaviour("-1.13")
    # A checkpoint holds the algorithm's class and config, and a policy can be loaded alone.
    checkpoint_holds_config = Behaviour("2.1-")
    # The step counters are not in the checkpoint.
    restore_drops_counters = Behaviour("1.13-2.0")
    # After a restore the new stack takes the jump in its env runners' step counts for new steps.
    restore_miscounts_steps = Behaviour("2.40-2.52")
    # A Learner restores by building its modules anew, from the names of their classes.
    restore_rebuilds_modules = Behaviour("2.10-2.32")
    # The new stack's multi-agent runner does not call on_sample_end.
    multi_agent_lacks_sample_end = Behaviour("2.10")
    # The first minibatch of sequences takes the infos out of the batch, and joining it to another fails.
    sequence_slices_lose_infos = Behaviour("2.11-2.42")
    # APPO's Learner does not pass on the spec of a module that is added.
    appo_cannot_add_modules = Behaviour("2.33-2.34")
    # Simplex refuses its own concentration, so it cannot be read back from a checkpoint.
    simplex_refuses_concentration = Behaviour("-2.37")

    @property
    def is_newer_than_known(self) -> bool:
        return minor_of(self.version) > NEWEST.minor

    @property
    def space_library(self) -> str:
        return "gymnasium" if self.five_value_step else "gym"


@functools.lru_cache(maxsize=None)
def installed_profile() -> Profile:
    spec = find_spec("ray")
    if spec is None or spec.origin is None:  # a bare folder named ray is no installation
        raise RayNotFoundError(
            f"Ray is not installed; rlshim needs Ray {OLDEST.name} or later with RLlib. "
            'Run: pip install "ray[rllib]" torch'
        )
    import ray

    profile = Profile(ray.__version__)
    if profile.is_newer_than_known:
        warn(
            f"Ray {profile.version} is newer than any release that rlshim was tested on, so it is "
            f"treated as {NEWEST.name}. Upgrade rlshim, or install ray=={NEWEST.version}."
        )
    return profile
