"""Where each release keeps the classes and modules that own the members of `member_table.py`.

A path names a class as `module:Class`, or a module. `module:*` stands for the words in a module's
code, such as the keys that it uses and the names that it reads from an env. An owner is listed from
the release on which rlshim first relies on it.
"""

ALL = "-"  # as a span of releases

OWNERS = {
    "ActorManager": {"2.2-": "ray.rllib.utils.actor_manager:FaultTolerantActorManager"},
    "AgentCollector": {
        "-1.13": "ray.rllib.evaluation.collectors.simple_list_collector:_AgentCollector",
        "2.0-": "ray.rllib.evaluation.collectors.agent_collector:AgentCollector",
    },
    "AgentConnector": {"2.3-": "ray.rllib.connectors.connector:AgentConnector"},
    "Algorithm": {
        "-1.13": "ray.rllib.agents.trainer:Trainer",
        "2.0-": "ray.rllib.algorithms.algorithm:Algorithm",
    },
    "algorithm_code": {
        "-1.13": "ray.rllib.agents.trainer:*",
        "2.0-": "ray.rllib.algorithms.algorithm:*",
    },
    "AlgorithmConfig": {"2.2-": "ray.rllib.algorithms.algorithm_config:AlgorithmConfig"},
    "algorithms": {"-1.13": "ray.rllib.agents.registry", "2.0-": "ray.rllib.algorithms.registry"},
    "Callbacks": {
        "-1.13": "ray.rllib.agents.callbacks:DefaultCallbacks",
        "2.0-2.40": "ray.rllib.algorithms.callbacks:DefaultCallbacks",
        "2.41-": "ray.rllib.callbacks.callbacks:RLlibCallback",
    },
    "catalog": {"2.10-": "ray.rllib.core.models.catalog"},
    "Catalog": {"2.10-": "ray.rllib.core.models.catalog:Catalog"},
    "Categorical": {ALL: "ray.rllib.models.torch.torch_action_dist:TorchCategorical"},
    "CircularBuffer": {"2.40-": "ray.rllib.algorithms.appo.utils:CircularBuffer"},
    "ConnectorPipeline": {
        "2.10-": "ray.rllib.connectors.connector_pipeline_v2:ConnectorPipelineV2"
    },
    "core": {"2.38-2.40": "ray.rllib.core:*"},
    "CSVLogger": {"-2.54": "ray.tune.logger:CSVLogger"},
    "DefaultModelConfig": {
        "2.38-": "ray.rllib.core.rl_module.default_model_config:DefaultModelConfig"
    },
    "dqn": {"-1.13": "ray.rllib.agents.dqn.dqn", "2.0-": "ray.rllib.algorithms.dqn.dqn"},
    "DQNCatalog": {
        "2.35-2.40": "ray.rllib.algorithms.dqn.dqn_rainbow_catalog:DQNRainbowCatalog",
        "2.41-": "ray.rllib.algorithms.dqn.dqn_catalog:DQNCatalog",
    },
    "DQNModule": {
        "2.35-2.40": "ray.rllib.algorithms.dqn.torch.dqn_rainbow_torch_rl_module:DQNRainbowTorchRLModule",
        "2.41-": "ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module:DefaultDQNTorchRLModule",
    },
    "DQNTorchModel": {
        "-1.13": "ray.rllib.agents.dqn.dqn_torch_model:DQNTorchModel",
        "2.0-": "ray.rllib.algorithms.dqn.dqn_torch_model:DQNTorchModel",
    },
    "EncoderConfig": {"2.10-": "ray.rllib.core.models.configs:RecurrentEncoderConfig"},
    "EntropyCoeffSchedule": {
        "-1.13": "ray.rllib.policy.torch_policy:EntropyCoeffSchedule",
        "2.0-": "ray.rllib.policy.torch_mixins:EntropyCoeffSchedule",
    },
    "env_checker": {"-2.12": "ray.rllib.utils.pre_checks.env:*"},
    "EnvRunnerGroup": {
        "-2.20": "ray.rllib.evaluation.worker_set:WorkerSet",
        "2.21-": "ray.rllib.env.env_runner_group:EnvRunnerGroup",
    },
    "EnvRunnerV2": {"2.1-": "ray.rllib.evaluation.env_runner_v2:EnvRunnerV2"},
    "Episode": {"-2.38": "ray.rllib.evaluation.episode:Episode"},
    "EpisodeV2": {"2.0-": "ray.rllib.evaluation.episode_v2:EpisodeV2"},
    "Exploration": {ALL: "ray.rllib.utils.exploration.exploration:Exploration"},
    "Filter": {ALL: "ray.rllib.utils.filter:MeanStdFilter"},
    "FlattenObservations": {
        "2.10-2.51": "ray.rllib.connectors.env_to_module.flatten_observations:FlattenObservations",
        "2.52-": "ray.rllib.connectors.common.flatten_observations:FlattenObservations",
    },
    "FullyConnectedNetwork": {ALL: "ray.rllib.models.torch.fcnet:FullyConnectedNetwork"},
    "gae": {"2.36-": "ray.rllib.connectors.learner.general_advantage_estimation"},
    "grouping": {ALL: "ray.rllib.env.wrappers.group_agents_wrapper:*"},
    "IMPALALearner": {
        "2.32": "ray.rllib.algorithms.impala.impala_learner:ImpalaLearner",
        "2.33-": "ray.rllib.algorithms.impala.impala_learner:IMPALALearner",
    },
    "ExperimentAnalysis": {ALL: "ray.tune:ExperimentAnalysis"},
    "JsonLoggerCallback": {ALL: "ray.tune.logger:JsonLoggerCallback"},
    "Learner": {"2.10-": "ray.rllib.core.learner.torch.torch_learner:TorchLearner"},
    "LearnerGroup": {"2.10-": "ray.rllib.core.learner.learner_group:LearnerGroup"},
    "LearnerThread": {"2.32-": "ray.rllib.algorithms.impala.impala_learner:_LearnerThread"},
    "LearnerThreadV1": {ALL: "ray.rllib.execution.learner_thread:LearnerThread"},
    "LearningRateSchedule": {
        "-1.13": "ray.rllib.policy.torch_policy:LearningRateSchedule",
        "2.0-": "ray.rllib.policy.torch_mixins:LearningRateSchedule",
    },
    "LifetimeSum": {"2.53-": "ray.rllib.utils.metrics.stats.lifetime_sum:LifetimeSumStats"},
    "MARWIL": {"2.35-": "ray.rllib.algorithms.marwil.marwil:MARWIL"},
    "MeanStdFilter": {"2.10-": "ray.rllib.connectors.env_to_module.mean_std_filter:MeanStdFilter"},
    "MetricsLogger": {"2.20-": "ray.rllib.utils.metrics.metrics_logger:MetricsLogger"},
    "minibatch_utils": {"2.35-": "ray.rllib.utils.minibatch_utils"},
    "model_utils": {ALL: "ray.rllib.models.utils"},
    "ModelV2": {ALL: "ray.rllib.models.modelv2:ModelV2"},
    "MultiAgentEnv": {ALL: "ray.rllib.env.multi_agent_env:MultiAgentEnv"},
    "MultiAgentEnvRunner": {"2.10-": "ray.rllib.env.multi_agent_env_runner:MultiAgentEnvRunner"},
    "MultiAgentEpisode": {"2.10-": "ray.rllib.env.multi_agent_episode:MultiAgentEpisode"},
    "MultiCallbacks": {
        "-1.13": "ray.rllib.agents.callbacks:MultiCallbacks",
        "2.0-2.3": "ray.rllib.algorithms.callbacks:MultiCallbacks",
    },
    "ModuleCategorical": {
        "2.10-2.48": "ray.rllib.models.torch.torch_distributions:TorchCategorical",
        "2.49-": "ray.rllib.core.distribution.torch.torch_distribution:TorchCategorical",
    },
    "MultiCategorical": {
        "2.10-2.48": "ray.rllib.models.torch.torch_distributions:TorchMultiCategorical",
        "2.49-": "ray.rllib.core.distribution.torch.torch_distribution:TorchMultiCategorical",
    },
    "MultiDistribution": {
        "2.10-2.48": "ray.rllib.models.torch.torch_distributions:TorchMultiDistribution",
        "2.49-": "ray.rllib.core.distribution.torch.torch_distribution:TorchMultiDistribution",
    },
    "MultiRLModule": {
        "2.10-2.34": "ray.rllib.core.rl_module.marl_module:MultiAgentRLModule",
        "2.35-": "ray.rllib.core.rl_module.multi_rl_module:MultiRLModule",
    },
    "MultiRLModuleSpec": {
        "2.10-2.34": "ray.rllib.core.rl_module.marl_module:MultiAgentRLModuleSpec",
        "2.35-": "ray.rllib.core.rl_module.multi_rl_module:MultiRLModuleSpec",
    },
    "Policy": {ALL: "ray.rllib.policy.policy:Policy"},
    "PolicyMap": {ALL: "ray.rllib.policy.policy_map:PolicyMap"},
    "PPOCatalog": {"2.10-": "ray.rllib.algorithms.ppo.ppo_catalog:PPOCatalog"},
    "PPOLearner": {"2.10-": "ray.rllib.algorithms.ppo.ppo_learner:PPOLearner"},
    "ReplayBuffer": {"2.35-": "ray.rllib.utils.replay_buffers:PrioritizedEpisodeReplayBuffer"},
    "RLModule": {"2.10-": "ray.rllib.core.rl_module.torch.torch_rl_module:TorchRLModule"},
    "RLModuleSpec": {
        "2.10-2.34": "ray.rllib.core.rl_module.rl_module:SingleAgentRLModuleSpec",
        "2.35-": "ray.rllib.core.rl_module.rl_module:RLModuleSpec",
    },
    "rollout_worker": {ALL: "ray.rllib.evaluation.rollout_worker"},
    "RolloutWorker": {ALL: "ray.rllib.evaluation.rollout_worker:RolloutWorker"},
    "SACCatalog": {"2.35-": "ray.rllib.algorithms.sac.sac_catalog:SACCatalog"},
    "SACLearner": {"2.35-": "ray.rllib.algorithms.sac.sac_learner:SACLearner"},
    "sample_batch": {ALL: "ray.rllib.policy.sample_batch"},
    "SampleCollector": {
        ALL: "ray.rllib.evaluation.collectors.simple_list_collector:SimpleListCollector"
    },
    "Sampler": {ALL: "ray.rllib.evaluation.sampler:SyncSampler"},
    "Schedule": {ALL: "ray.rllib.utils.schedules.schedule:Schedule"},
    "Scheduler": {ALL: "ray.tune.schedulers.async_hyperband:AsyncHyperBandScheduler"},
    "scheduling": {ALL: "ray.util.scheduling_strategies"},
    "Searcher": {
        "-1.13": "ray.tune.suggest.suggestion:Searcher",
        "2.0-": "ray.tune.search.searcher:Searcher",
    },
    "SingleAgentEnvRunner": {"2.10-": "ray.rllib.env.single_agent_env_runner:SingleAgentEnvRunner"},
    "SingleAgentEpisode": {"2.10-": "ray.rllib.env.single_agent_episode:SingleAgentEpisode"},
    "SlimFC": {ALL: "ray.rllib.models.torch.misc:SlimFC"},
    "Stats": {"2.20-2.46": "ray.rllib.utils.metrics.stats:Stats"},
    "store": {ALL: "ray.experimental.internal_kv"},
    "StoredRows": {
        "-1.12": "ray.rllib.execution.buffers.replay_buffer:ReplayBuffer",
        "1.13-": "ray.rllib.utils.replay_buffers.replay_buffer:ReplayBuffer",
    },
    "torch_policy": {"-1.13": "ray.rllib.policy.torch_policy:*"},
    "TorchPolicy": {ALL: "ray.rllib.policy.torch_policy:TorchPolicy"},
    "TorchPolicyV2": {"2.0-": "ray.rllib.policy.torch_policy_v2:TorchPolicyV2"},
    "Trial": {"-1.13": "ray.tune.trial:Trial", "2.0-": "ray.tune.experiment.trial:Trial"},
    "tune": {ALL: "ray.tune.tune"},
    "tune_loggers": {ALL: "ray.tune.logger"},
    "tune_registry": {ALL: "ray.tune.registry"},
    "Tuner": {"2.4-": "ray.tune.tuner:Tuner"},
    "UnifiedLogger": {"-2.54": "ray.tune.logger:UnifiedLogger"},
    "ValueNetworkMixin": {
        "-1.13": "ray.rllib.agents.a3c.a3c_torch_policy:ValueNetworkMixin",
        "2.0-": "ray.rllib.policy.torch_mixins:ValueNetworkMixin",
    },
}
