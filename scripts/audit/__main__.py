"""Audits the installed Ray, and records the result in `rlshim/_releases/audits/`.

`tox run-parallel -p 2 -m audit` does so for every release. `--check PPO` audits one algorithm,
records nothing, and fails if it disagrees with the record on whether a setting is read.
"""

from __future__ import annotations

import argparse
import gc
import logging
import os
import sys
import warnings

from rlshim._check.training import local_cluster
from rlshim._releases.audit import DEFAULTS, READ, verdict
from rlshim._releases.support import MAIN_ALGORITHMS, stacks_of, support_in
from rlshim._settings.context import PROFILE
from scripts.audit import record
from scripts.audit.runs import IS_ASYNC
from scripts.audit.verdicts import audit, plain_defaults
from tests.support.speed import quick_stack_inspection

warnings.simplefilter("ignore")
logging.disable(logging.ERROR)
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--check", choices=MAIN_ALGORITHMS)
checked = parser.parse_args().check
algorithms = [checked] if checked else sorted(MAIN_ALGORITHMS, key=IS_ASYNC.__contains__)
verdicts, defaults = {}, {}
with local_cluster(), quick_stack_inspection():
    for algorithm in algorithms:  # the asynchronous ones last, since their threads linger
        defaults[DEFAULTS, algorithm] = plain_defaults(algorithm)
        for stack in stacks_of(PROFILE):
            if support_in(PROFILE, algorithm, stack):
                gc.collect()  # or what the last run has left is finalized under the tracer
                found = verdicts[stack, algorithm] = audit(algorithm, stack)
                unread = sum(verdict != "read" for verdict in found.values())
                print(f"{algorithm} {stack}: {len(found)} settings, {unread} not read", flush=True)
changed = [
    f"{algorithm} {stack} {key}: now {found}"
    for (stack, algorithm), keys in verdicts.items()
    for key, found in keys.items()
    if (found == READ) != (verdict(PROFILE.release.minor, algorithm, stack, key) == READ)
]
if checked:
    print("\n".join(changed))
else:
    record.update(PROFILE.release, verdicts, defaults)
sys.stdout.flush()
os._exit(bool(checked and changed))  # some learner threads never end
