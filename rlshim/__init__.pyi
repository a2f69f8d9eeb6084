from rlshim import errors as errors
from rlshim import nn as nn
from rlshim import spaces as spaces
from rlshim._checkpoints.native import from_checkpoint as from_checkpoint
from rlshim._checkpoints.native import restore as restore
from rlshim._checkpoints.native import save as save
from rlshim._checkpoints.portable import export_weights as export_weights
from rlshim._checkpoints.portable import import_weights as import_weights
from rlshim._config.algorithm_config import AlgorithmConfig as AlgorithmConfig
from rlshim._config.algorithm_config import APPOConfig as APPOConfig
from rlshim._config.algorithm_config import DQNConfig as DQNConfig
from rlshim._config.algorithm_config import IMPALAConfig as IMPALAConfig
from rlshim._config.algorithm_config import PPOConfig as PPOConfig
from rlshim._config.algorithm_config import SACConfig as SACConfig
from rlshim._env.adapt import adapt as adapt
from rlshim._env.adapt import register_env as register_env
from rlshim._env.base import Env as Env
from rlshim._env.base import MultiAgentEnv as MultiAgentEnv
from rlshim._env.check.check import check_env as check_env
from rlshim._env.check.report import Report as Report
from rlshim._inference.actor import Actor as Actor
from rlshim._inference.evaluation import evaluate as evaluate
from rlshim._inference.onnx import export_onnx as export_onnx
from rlshim._inference.prediction import Prediction as Prediction
from rlshim._metrics.callbacks import Callbacks as Callbacks
from rlshim._metrics.callbacks import Episode as Episode
from rlshim._metrics.metrics import Metrics as Metrics
from rlshim._metrics.metrics import metrics as metrics
from rlshim._models.network import Network as Network
from rlshim._policies.self_play import add_policy as add_policy
from rlshim._policies.self_play import for_each_env as for_each_env
from rlshim._policies.self_play import remove_policy as remove_policy
from rlshim._policies.self_play import set_mapping as set_mapping
from rlshim._releases.support import supports as supports
from rlshim._tune.run import tune as tune

__all__: list[str]
__version__: str
