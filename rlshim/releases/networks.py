"""How each stack names the layers of its default networks, and the fields of its filters."""

from __future__ import annotations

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

# The name that gives a family away, on either stack.
TELLTALES = {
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
# The runs of layers that `fcnet_activation` follows.
HIDDEN_RUNS = {"actor_critic": ("actor.", "critic."), "q_network": ("trunk.",)}
# Every release has convolutions for images of these sizes.
PRESET_IMAGES = {(10, 10), (42, 42), (84, 84), (96, 96)}

ATARI_SCREEN = (210, 160)  # the old stack resizes such an image by itself
# A running statistic's fields: the count, the mean, and the sum of squared deviations.
FILTER_FIELDS = (
    ("_n", "_M", "_S"),
    ("num_pushes", "mean_array", "std_array"),
    ("num_pushes", "mean_array", "sum_sq_diff_array"),
)
FILTER_HOLDERS = ("rs", "running_stats")

# Some releases take a weight with one of these anywhere in its name for the learner's alone.
LEARNERS_WORDS = ("vf", "old", "target", "critic_encoder", "actor_encoder")
