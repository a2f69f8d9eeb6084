"""Prints the table of what `standard.py` has stored, and draws docs/standard.png. It needs matplotlib."""

import json
import statistics
from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot
from packaging.version import Version
from tasks import OTHER_TASKS, TASKS

ROOT = Path(__file__).parents[1]
LEAST_SEEDS = 3
COLOURS = {"plain": "tab:gray", "rlshim": "tab:blue"}
LABELS = {"plain": "Plain RLlib", "rlshim": "rlshim"}


def stored_runs(tasks, folders="ray*[0-9]"):
    """Return them by release, by task and by contender."""
    found = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for file in sorted((ROOT / "results" / "standard").glob(f"{folders}/*.json")):
        run = json.loads(file.read_bytes())
        if run["task"] in tasks:
            found[run["ray"]][run["task"]][run["contender"]].append(run)
    return {
        ray: {name: runs for name, runs in found[ray].items() if _is_whole(runs)}
        for ray in sorted(found, key=Version, reverse=True)
    }


def _is_whole(runs):
    return all(len(runs[contender]) >= LEAST_SEEDS for contender in COLOURS)


def median(runs, name):
    return statistics.median(run[name] for run in runs)


def steps_cell(runs):
    """A `+` marks a run that was stopped short of the target."""

    def thousands(run):
        return f"{run['steps'] / 1000:.3g}" + ("" if run["reached"] else "+")

    return ", ".join(map(thousands, sorted(runs, key=lambda run: run["steps"])))


def print_table(releases):
    print("| Ray | Task | Target | Plain RLlib, 1,000 steps | rlshim | Ratio |", end="")
    print(" Plain RLlib, CPU s | rlshim | Ratio |\n" + "|---" * 9 + "|")
    for ray, tasks in releases.items():
        ratios = []
        for name, runs in tasks.items():
            plain, ours = runs["plain"], runs["rlshim"]
            steps, seconds = (median(ours, x) / median(plain, x) for x in ("steps", "cpu_s"))
            times = (f"{median(each, 'cpu_s'):.0f}" for each in (plain, ours))
            cells = [ray, name, plain[0]["target"], steps_cell(plain), steps_cell(ours)]
            print(
                "|", " | ".join(map(str, [*cells, f"{steps:.2f}", *times, f"{seconds:.2f}"])), "|"
            )
            ratios.append((steps, seconds))
        steps, seconds = map(statistics.geometric_mean, zip(*ratios))
        print(f"| {ray} | **Geometric mean** | | | | **{steps:.2f}** | | | **{seconds:.2f}** |")


def draw(releases):
    cases = [(ray, *pair) for ray, tasks in releases.items() for pair in tasks.items()]
    rows = -(-len(cases) // 4)
    figure, panels = pyplot.subplots(rows, 4, figsize=(12, 2.2 * rows), layout="constrained")
    for panel in panels.flat[len(cases) :]:
        panel.axis("off")
    for panel, (ray, name, runs) in zip(panels.flat, cases):
        for contender, colour in COLOURS.items():
            for run in runs[contender]:
                steps, returns = zip(*run["curve"])
                thousands = [x / 1000 for x in steps]
                panel.plot(thousands, returns, color=colour, linewidth=1, label=LABELS[contender])
        panel.axhline(runs["plain"][0]["target"], color="black", linewidth=0.5, linestyle=":")
        panel.set_title(f"{name}, Ray {ray}", fontsize=10)
    figure.supxlabel("env steps, in thousands")
    figure.supylabel("episode return")
    lines = {line.get_label(): line for line in panels.flat[0].lines[:-1]}
    figure.legend(handles=lines.values(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(ROOT / "docs" / "standard.png", dpi=90, metadata={"Software": None})


if __name__ == "__main__":
    print_table(stored_runs(TASKS))
    print()
    print_table(stored_runs(OTHER_TASKS))
    print("\nWith TensorFlow:")
    print_table(stored_runs({**TASKS, **OTHER_TASKS}, "ray*-tf"))
    draw(stored_runs(TASKS))
