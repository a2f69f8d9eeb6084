"""The files and keys of RLlib's own checkpoints, in any release."""

SINGLE_FILE = r"checkpoint-\d+"  # the whole checkpoint, up to Ray 2.0
ALGORITHM_STATE = "algorithm_state.pkl"
POLICY_STATE = "policy_state.pkl"
POLICIES = "policies"
CONSTRUCTOR = "class_and_ctor_args.pkl"
STATE_FILES = (ALGORITHM_STATE, POLICY_STATE, "module_state.pkl", "module_state.pt")
METADATA_FILES = ("rllib_checkpoint.json", "metadata.json")
TUNE_METADATA = "*.tune_metadata"
TUNE_PARAMS = "params.json"
TUNE_CONFIG = "params.pkl"  # in the trial's folder, above its checkpoints

# The new stack's weights. The pattern's first match counts; a policy's folder has its id as name.
EARLY_MODULE_FOLDER = "module_state_dir"
EARLY_MODULE_METADATA = "rl_module_metadata.json"
MODULE_STATES = (
    "learner_group/learner/rl_module/*/module_state.p*",
    f"learner/module_state/*/{EARLY_MODULE_FOLDER}/module_state.pt",
    "*/module_state.p*",
    "module_state.p*",
)
RUNNER_STATE = "env_runner/state.pkl"
FILTER_STATE = "env_runner/env_to_module_connector/*MeanStdFilter/state.pkl"

STEP_COUNTERS = ("num_env_steps_sampled", "num_steps_sampled", "num_env_steps_sampled_lifetime")
# What Tune's checkpoint objects and the results of `Algorithm.save` have called their path.
PATH_ATTRIBUTES = ("checkpoint", "dir_or_data", "local_path", "_local_path", "value", "path")

# The keys of an experiment in the files of `rllib train`, and what `rlshim train` takes each for.
EXPERIMENT_OPTIONS = {
    **dict.fromkeys(("checkpoint_freq", "checkpoint_frequency"), "checkpoint_every"),
    **dict.fromkeys(("keep_checkpoints_num", "num_to_keep"), "keep"),
    **dict.fromkeys(("local_dir", "storage_path"), "output"),
    **{"num_samples": "num_samples", "restore": "restore", "checkpoint_at_end": "always"},
    **{
        name: name
        for name in ("checkpoint_score_attr", "checkpoint_score_attribute", "max_failures")
    },
    **{name: name for name in ("checkpoint_score_order", "frameworks", "pass_criteria", "verbose")},
}

# Up to Ray 2.0 a policy comes only out of a built algorithm, which then needs none of these.
WITHOUT_WORKERS = {
    "num_workers": 0,
    "num_gpus": 0,
    "evaluation_num_workers": 0,
    "evaluation_interval": None,
}
