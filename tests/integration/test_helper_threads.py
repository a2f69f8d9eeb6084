"""An env on a helper thread looks for RLlib in the other threads, while those run on."""

import subprocess
import sys

import pytest

# Each collection hands over to the other thread, which returns from the frames that are being read.
SCRIPT = """
import gc, threading, time
from concurrent.futures import ThreadPoolExecutor
from tests.support.envs import Walk

def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0.01)

def make_env(_):
    other = threading.Thread(target=descend, args=[600])
    other.start()
    time.sleep(0.002)
    Walk().unwrapped
    other.join()

Walk()
gc.{switch}()
gc.callbacks.append(lambda *_: time.sleep(1e-4))
gc.set_threshold(1, 10**6, 10**6)
with ThreadPoolExecutor(2) as pool:
    list(pool.map(make_env, range(25)))
gc.callbacks.clear()
print(gc.isenabled())
"""


@pytest.mark.parametrize(("switch", "is_on"), [("enable", True), ("disable", False)])
def test_the_process_survives_and_the_collector_is_left_as_it_was(switch, is_on):
    command = [sys.executable, "-X", "faulthandler", "-c", SCRIPT.format(switch=switch)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split()[-1] == str(is_on)
