"""The names that old projects import, and what `rlshim migrate` does with each.

They go by the bare name, since RLlib has moved each of them between modules.
"""

from __future__ import annotations

import collections.abc
import re

from rlshim._releases import ray_names
from rlshim._releases.support import ALGORITHMS, MAIN_ALGORITHMS
from rlshim._releases.table import NEWEST, Span

_CLASSES = [*MAIN_ALGORITHMS, "Impala"]
_SAME = [
    *("MultiAgentEnv", "AlgorithmConfig", "DefaultCallbacks", "MultiCallbacks", "Episode"),
    *("BCConfig", "MARWILConfig"),
    *(f"{name}{kind}" for name in _CLASSES for kind in ("", "Config")),
    *(f"{name}Trainer" for name in _CLASSES if name != "IMPALA"),
]
_PACKAGES = [name.lower() for name in MAIN_ALGORITHMS]
_IN_OLD = """Trainer TrainerConfigDict PartialTrainerConfigDict TaskSettableEnv TaskType
    get_trainer_class get_algorithm_class""".split()
# By its name anywhere in RLlib: its path in rlshim.
_FROM_RLLIB = {
    **{name: f"rlshim.{name}" for name in _SAME},
    **dict.fromkeys(("MultiAgentEpisode", "EpisodeV2"), "rlshim.Episode"),
    **{"RLlibCallback": "rlshim.DefaultCallbacks", "make_multi_callbacks": "rlshim.MultiCallbacks"},
    **{"TrainerConfig": "rlshim.AlgorithmConfig"},
    **{name: f"rlshim.old.{name}" for name in (*_IN_OLD, *_PACKAGES)},
}
# Those of Ray's other packages that old scripts use in ways that are gone.
OLD_USES = {
    "tune": (
        "run",
        "Tuner",
        "report",
        "function",
        "RunConfig",
        "CheckpointConfig",
        "Analysis",
        "ExperimentAnalysis",
    ),
    "air": ("RunConfig", "CheckpointConfig", "FailureConfig"),
    "train": ("report", "RunConfig", "CheckpointConfig", "FailureConfig"),
}
SPACES = "Box Dict Discrete MultiBinary MultiDiscrete Space Tuple flatdim flatten flatten_space unflatten".split()
# An old Ray came with an old NumPy. These are its names that have gone, with ones that all have.
NUMPY_NAMES = {
    **{"product": "prod", "cumproduct": "cumprod", "alltrue": "all", "sometrue": "any"},
    **{"round_": "round", "row_stack": "vstack", "NaN": "nan", "NAN": "nan"},
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), "inf"),
    **{"bool8": "bool_", "float_": "float64", "complex_": "complex128"},
    **{"string_": "bytes_", "unicode_": "str_"},
}
# These were Python's own types.
NUMPY_BUILTINS = {
    **{name: name for name in ("bool", "int", "float", "complex", "object", "str")},
    **{"long": "int", "unicode": "str"},
}
NUMPY_GONE = "asscalar alen asfarray cast in1d msort NINF NZERO PZERO trapz".split()
INIT_GONE = """memory redis_max_memory webui_host include_webui driver_object_store_memory
    lru_evict""".split()
THROUGH_OLD = "rlshim.old."  # before a path of Ray's
DEPRECATION_NAMES = ("Deprecated", "DEPRECATED_VALUE", "deprecation_warning")
DEPRECATION_HOMES = ("ray.rllib.utils.deprecation", "ray._common.deprecation")
_LOGGERS = ("Logger", "NoopLogger", "UnifiedLogger", "LegacyLoggerCallback")
_WHOLE_PATHS = {
    **{
        f"ray.{module}.{x}": f"rlshim.old.{module}_{x}"
        for module, xs in OLD_USES.items()
        for x in xs
    },
    **{f"ray.tune.logger.{x}": f"rlshim.old.{x}" for x in _LOGGERS},
    **{f"ray.rllib.utils.deprecation.{x}": f"rlshim.old.{x}" for x in DEPRECATION_NAMES},
    **{f"collections.{x}": f"collections.abc.{x}" for x in collections.abc.__all__},  # Python 3.10
    **{f"gym.spaces.{name}": f"rlshim.spaces.{name}" for name in SPACES},
    "ray.tune.registry.get_trainable_cls": "rlshim.old.get_trainable_cls",
    **dict.fromkeys(
        ("ray.tune.result.DEFAULT_RESULTS_DIR", "ray.tune.trial.DEFAULT_RESULTS_DIR"),
        "rlshim.old.DEFAULT_RESULTS_DIR",
    ),
    **{
        f"ray.tune{module}.{x}": f"rlshim.old.tune_{x}"
        for module in (".analysis", ".analysis.experiment_analysis")
        for x in ("Analysis", "ExperimentAnalysis")
    },
}
_ALGORITHM_PATH = re.compile(r"ray\.rllib\.(?:agents|algorithms)\.(\w+)\.(.*)")


def moved(path: str) -> str | None:
    """Where to import this from instead. None if it stays."""
    own = _in_rlshim(path)
    if own or ray_names.exists(path) or removed_algorithm(path):
        return own
    return THROUGH_OLD + path if ray_names.new_home(path) else None


def _in_rlshim(path: str) -> str | None:
    module, _, name = path.rpartition(".")
    if path in _WHOLE_PATHS or not path.startswith("ray.rllib."):
        return _WHOLE_PATHS.get(path)
    if ".examples." in path or (name == "MultiAgentEpisode" and module.startswith("ray.rllib.env")):
        return None  # the latter is the new stack's own
    if re.search(r"\.Policy\.from_checkpoint$", path):
        return "rlshim.old.policy_from_checkpoint"
    inside = _ALGORITHM_PATH.fullmatch(path)
    if name == "DEFAULT_CONFIG" and inside and inside[1] in _PACKAGES:
        own = "appo" if module.endswith(".appo") else inside[1]
        return f"rlshim.old.{own.upper()}_DEFAULT_CONFIG"
    is_algorithms = re.match(r"ray\.rllib\.(agents|algorithms)", path)
    return _FROM_RLLIB.get(name) if is_algorithms or name not in _PACKAGES else None


def algorithm_in(text: str) -> str | None:
    """The algorithm that this module path or name stands for."""
    inside = _ALGORITHM_PATH.fullmatch(f"{text}.")
    if not inside:
        return text if text in ALGORITHMS else None
    word = inside[1].replace("_", "")
    return next((name for name in ALGORITHMS if name.lower().replace("_", "") == word), None)


def removed_algorithm(text: str) -> str | None:
    """That algorithm, if the newest Ray lacks it."""
    name = algorithm_in(text)
    is_kept = name and NEWEST.minor in Span(f"{ALGORITHMS[name].old},{ALGORITHMS[name].new}")
    return None if is_kept else name


OLD_STACK = 'It needs api_stack("old")'
# The route of what a config shows. It asks for no work, so `migrate` only notes it.
FOLLOWED = "rlshim chooses the old stack for it, unless the config states one"
TO_TORCH = "Port it to TorchModelV2 or rlshim.Network"
# What a class may derive from, a function may be named, or a script may call: what that is, and the route.
BASES = {
    r"TFModelV2|DistributionalQTFModel|TFActionDistribution|TfModel|Tf\w*RLModule": (
        "is for TensorFlow",
        TO_TORCH,
    ),
    r"\w*Policy(V2)?": ("is a Policy of your own", FOLLOWED),
    r"Torch\w*Distribution\w*|ActionDistribution": ("is an action distribution", FOLLOWED),
    r"BaseEnv": ("steps its envs itself", "Give RLlib one env"),
    r"\w*RLModule\w*|\w*Catalog": (
        "is written for one release's RLModule",
        "Make it an rlshim.Network",
    ),
    r"Algorithm|Trainer": ("is an algorithm of your own", "Port it to today's RLlib"),
    r"Filter|Preprocessor": ("changes observations", f"{OLD_STACK}, or do that in the env"),
}
METHODS = {
    **dict.fromkeys(
        ("on_learn_on_batch", "on_create_policy", "get_default_policy_class"), FOLLOWED
    ),
    **dict.fromkeys(
        ("execution_plan", "training_step", "training_iteration"), "Port it to today's RLlib"
    ),
}
CALLS = {
    **dict.fromkeys(("build_policy_class", "build_torch_policy", "ViewRequirement"), FOLLOWED),
    **dict.fromkeys(("with_updates", "build_trainer"), "Derive a class instead"),
    **dict.fromkeys(("collect_episodes", "summarize_episodes"), OLD_STACK),
    "build_tf_policy": "Port it to torch",
}
# The old stack's settings that rlshim's configs carry out on the new one too.
SERVED_SETTINGS = """custom_model custom_model_config lstm_use_prev_action lstm_use_prev_reward
    no_final_linear _disable_preprocessor_api exploration_config""".split()
