"""Draws what `learning.py` has recorded into docs/learning.png. It needs matplotlib 3.7 or later."""

import json
from pathlib import Path

import numpy as np
from matplotlib import pyplot
from packaging.version import Version

ROOT = Path(__file__).parents[1]

records = [json.loads(file.read_text()) for file in (ROOT / "results/learning").glob("*.json")]
records.sort(key=lambda record: (Version(record["ray"]), record["stack"]))
figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
for algorithm, panel in zip(("PPO", "DQN"), panels):
    for record in (each for each in records if each["algorithm"] == algorithm):
        steps, returns = (
            np.array([r[key] for r in record["runs"]]) for key in ("steps", "returns")
        )
        label = f"Ray {record['ray']}, {record['stack']} stack"
        panel.plot(steps.mean(0), returns.mean(0), label=label)
        panel.fill_between(steps.mean(0), returns.min(0), returns.max(0), alpha=0.15)
        print(algorithm, label, "whole run", returns.mean(1), "last", returns[:, -1])
    panel.set(title=algorithm, xlabel="env steps")
panels[0].set_ylabel("episode return")
figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=4, frameon=False)
figure.savefig(ROOT / "docs/learning.png", dpi=100, metadata={"Software": None})
