"""The files and keys of RLlib's own checkpoints, and its names for layers and filter fields."""

from __future__ import annotations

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
# family: the portable name of each run of layers: its native prefixes, in order.
# A target network is written with the network that it follows, and is not read.
FAMILIES: dict[str, dict[str, dict[str, tuple[str, ...]]]] = {
    "actor_critic": {
        "old": {
            "actor": ("_hidden_layers",),
            "critic": ("_value_branch_separate",),
            "logits": ("_logits",),
            "value": ("_value_branch",),
            "log_std": ("_append_free_log_std",),
        },
        "new": {
            "actor": ("encoder.actor_encoder.net.mlp", "encoder.encoder.net.mlp"),
            "critic": ("encoder.critic_encoder.net.mlp",),
            "logits": ("pi.net.mlp",),
            "value": ("vf.net.mlp",),
            "log_std": ("pi",),
        },
    },
    "q_network": {
        "old": {
            "trunk": ("_hidden_layers",),
            "advantage": ("advantage_module",),
            "value": ("value_module",),
        },
        "new": {
            "trunk": ("encoder.net.mlp",),
            "advantage": ("af.net.mlp",),
            "value": ("vf.net.mlp",),
        },
    },
    "soft_actor_critic": {
        "old": {
            "actor": ("action_model._hidden_layers", "action_model._logits"),
            "q": ("q_net._hidden_layers", "q_net._logits"),
            "twin_q": ("twin_q_net._hidden_layers", "twin_q_net._logits"),
        },
        "new": {
            "actor": ("pi_encoder.net.mlp", "pi.net.mlp"),
            "q": ("qf_encoder.net.mlp", "qf.net.mlp"),
            "twin_q": ("qf_twin_encoder.net.mlp", "qf_twin.net.mlp"),
        },
    },
}

MODEL_V2_NAMES = "old"  # a ModelV2 has that stack's names, on whichever it runs

# The name that gives a family away, on either stack.
FAMILY_PREFIXES = {
    "soft_actor_critic": ("action_model.", "pi_encoder."),
    "q_network": ("advantage_module.", "af."),
    "actor_critic": ("_logits.", "pi."),
}

# In the old stack's state dicts, but without effect on actions or values.
UNUSED = {
    "actor_critic": (),
    "q_network": ("_value_branch",),
    "soft_actor_critic": (
        *("log_alpha", "target_entropy", "action_model._value_branch"),
        *("q_net._value_branch", "twin_q_net._value_branch"),
    ),
}
# Late releases build SAC's critics of other layers, while its actor stays a plain MLP.
SAC_CRITIC_PREFIX = "qf"
CONSTANT_SUFFIX = "log_std_clip_param_const"
# The old stack keeps its target networks apart from the model.
TARGET_PREFIXES = {"old": (), "new": ("_old_", "_target_", "target_", "old_")}
# Every release has convolutions for images of these sizes.
PRESET_IMAGES = {(10, 10), (42, 42), (84, 84), (96, 96)}

ATARI_SCREEN = (210, 160)  # the old stack resizes such an image by itself
# A running statistic's fields: the count, the mean, and the sum of squared deviations.
FILTER_FIELDS = (
    ("_n", "_M", "_S"),
    ("num_pushes", "mean_array", "std_array"),
    ("num_pushes", "mean_array", "sum_sq_diff_array"),
)
FILTERS_KEY = "rlshim_filters"  # in the state of the new stack's connector
FILTER_HOLDERS = ("rs", "running_stats")

# Some releases take a weight with one of these anywhere in its name for the learner's alone.
LEARNERS_WORDS = ("vf", "old", "target", "critic_encoder", "actor_encoder")

# What each layer of a default model is, by its name on either stack or in a weights file. The first
# pattern that fits counts. "leaf" is the old stack's encoder for one part of a Dict or Tuple,
# "image" and "joint" are those of checkpoint format 2, and None is a layer that nothing uses.
_NEW = r"encoder\.(?:(?P<critic>critic_encoder\.)|actor_encoder\.|encoder\.)?(?:tokenizer\.)?"
LAYER_ROLES = {
    r"(leaf\.\d+|post_fc_stack)\._value_branch.*": None,
    r"leaf\.(?P<index>\d+)\._(convs|hidden_layers)\..*": "leaf",
    r"(post_fc_stack\.)?_hidden_layers\..*|_convs\..*|(actor|trunk)\.\d+": "body",
    r"(?P<critic>_value_branch_separate\..*|critic\.\d+)": "body",
    _NEW + r"net\.(mlp|0\.cnn)\.\d+": "body",
    _NEW + r"cnns\.(?P<index>\d+)\.net\.0\.cnn\.\d+": "image",
    _NEW + r"mlp\.net\.mlp\.\d+": "joint",
    f"({_NEW})?lstm": "lstm",
    r"(_logits|_logits_branch|logits_layer)\..*|logits\.\d+|pi\.net\.mlp\.\d+": "logits",
    r"advantage_module\..*|advantage\.\d+|af\.net\.mlp\.\d+": "advantage",
    r"(_value_branch|value_layer|value_module)\..*|value\.\d+|vf\.net\.mlp\.\d+": "value",
    r"|pi|_append_free_log_std": "log_std",
}
# The old stack holds each of those encoders under two names.
LEAF_PREFIX = r"^(?:cnns?|one_hot|flatten)[._](\d+)\."
