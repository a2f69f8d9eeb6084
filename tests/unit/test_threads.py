import subprocess
import sys

import pytest

PROGRAM = """
import queue, sys, threading, time
from rlshim._stacks.threads import end_threads

class Loader(threading.Thread):
    def run(self):
        while True:
            self.batches.get()

def tracer(*event):
    return tracer

threads = [Loader(daemon=True) for _ in range(3)]
for thread in threads:
    thread.batches = queue.Queue()
    thread.start()
time.sleep(0.05)
getattr(sys, sys.argv[1])(tracer)
end_threads(threads)
print(sum(thread.is_alive() for thread in threads), tracer in (sys.gettrace(), sys.getprofile()))
"""


@pytest.mark.parametrize("hook", ["settrace", "setprofile"])
def test_waiting_threads_end_under_a_debugger_or_a_profiler(hook):
    found = subprocess.check_output([sys.executable, "-c", PROGRAM, hook], text=True, timeout=60)
    assert found.split() == ["0", "True"]
