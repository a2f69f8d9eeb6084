"""Networks, evaluation, deployment and `to_native`: `python benchmarks/features.py`."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from side_by_side import compare, idle_env, native, run_each, shim_config

import rlshim

WIDTH, STEPS = 64, 100
SEEN = np.zeros(8, np.float32)
FIRST_ACTION = """
import sys, numpy, rlshim
rlshim.Actor.load(sys.argv[1]).act(numpy.zeros(8, "float32"))
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def game():
    return idle_env(rlshim.MultiAgentEnv, 2, (8,), keyed=False)


def mlp(*sizes):
    layers = [(torch.nn.Linear(a, b), torch.nn.Tanh()) for a, b in zip(sizes, sizes[1:])]
    return torch.nn.Sequential(*[part for layer in layers for part in layer][:-1])


class Net(rlshim.Network):
    def __init__(self, observation_space, num_outputs):
        super().__init__()
        self.layers = mlp(8, WIDTH, WIDTH, 5)

    def forward(self, obs):
        out = self.layers(obs)
        return out[:, :4], out[:, 4]


def with_model_v2(config):
    from ray.rllib.models import ModelCatalog
    from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

    class Model(TorchModelV2, torch.nn.Module):
        def __init__(self, *arguments, **options):
            TorchModelV2.__init__(self, *arguments)
            torch.nn.Module.__init__(self)
            self.layers = mlp(8, WIDTH, WIDTH, 5)

        def forward(self, input_dict, state, seq_lens):
            self.out = self.layers(input_dict["obs"])
            return self.out[:, :4], state

        def value_function(self):
            return self.out[:, 4]

    ModelCatalog.register_custom_model("by_hand", Model)
    return config.training(model={"custom_model": "by_hand"})


def with_rl_module(config):
    from ray.rllib.core.rl_module.apis import ValueFunctionAPI
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.rllib.core.rl_module.torch import TorchRLModule

    class Module(TorchRLModule, ValueFunctionAPI):
        def setup(self):
            self.layers = mlp(8, WIDTH, WIDTH, 5)

        def _forward(self, batch, **options):
            out = self.layers(batch["obs"])
            return {"action_dist_inputs": out[:, :4], "embeddings": out[:, 4]}

        def compute_values(self, batch, embeddings=None):
            return self.layers(batch["obs"])[:, 4] if embeddings is None else embeddings

    return config.rl_module(rl_module_spec=RLModuleSpec(module_class=Module))


def network(stack):
    def config():
        shim = shim_config(game(), stack, STEPS).environment(normalize_actions=False)
        return shim.training(num_epochs=4, minibatch_size=25)

    by_hand = {"old": with_model_v2, "new": with_rl_module}[stack]
    with contextlib.ExitStack() as built:
        algos = [
            built.enter_context(native.stopping(each.build_algo()))
            for each in (by_hand(config()), by_hand(config()), config().rl_module(network=Net))
        ]
        _, *sampling = compare(*(native.sampler(algo).sample for algo in algos), rounds=30)
        _, *training = compare(*(algo.train for algo in algos), rounds=30)
    for title, (control, ratio) in (("sampling", sampling), ("training", training)):
        print(f"Network, {title}: a second hand-written one {control:.3f}, Network {ratio:.3f}")


def evaluation(stack):
    config = shim_config(game(), stack, 8).evaluation(
        evaluation_interval=1, evaluation_duration=2, evaluation_config={"explore": False}
    )
    with native.stopping(config.build_algo()) as algo:
        seconds, ratio = compare(algo.evaluate, lambda: rlshim.evaluate(algo, 2), rounds=10)
    print(f"evaluate: RLlib's local evaluation {seconds * 1e3:.0f} ms; ratio {ratio:.2f}")


def deployment(stack):
    config = shim_config(game(), stack, 8).rl_module(model_config={"fcnet_hiddens": [WIDTH] * 2})
    with tempfile.TemporaryDirectory() as folder, native.stopping(config.build_algo()) as algo:
        file = rlshim.export_weights(algo, Path(folder, "weights"))
        actor, layers, starts = rlshim.Actor.load(file), mlp(8, WIDTH, WIDTH, 4), []
        for _ in range(5):
            start = time.perf_counter()
            kilobytes = int(subprocess.check_output([sys.executable, "-c", FIRST_ACTION, file]))
            starts.append(time.perf_counter() - start)

    def bare():
        with torch.no_grad():
            return int(layers(torch.from_numpy(SEEN[None])).argmax())

    seconds, ratio = compare(
        lambda: [bare() for _ in range(200)],
        lambda: [actor.act(SEEN) for _ in range(200)],
        rounds=20,
    )
    print(
        f"Actor.load: first action after {statistics.median(starts):.2f} s, {kilobytes / 1e3:.0f} "
        f"MB; a bare forward pass {seconds / 200 * 1e6:.0f} us; ratio {ratio:.2f}"
    )


def translation(stack):
    (seconds,) = compare(shim_config(game(), stack, 8).to_native, rounds=10)
    print(f"to_native: {seconds * 1e3:.1f} ms")


if __name__ == "__main__":
    run_each(network, evaluation, deployment, translation)
