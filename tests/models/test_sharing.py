import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from babylm.models.cpu import sharing_cores


def threads():
    return len(os.listdir("/proc/self/task"))


def wait_until(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.skipif(not Path("/proc/stat").exists(), reason="it needs Linux")
def test_a_busy_process_is_noticed_and_changes_no_sum_and_nothing_is_left_behind(capsys):
    before, cores = torch.get_num_threads(), len(os.sched_getaffinity(0))
    torch.set_num_threads(max(2, cores))
    values = torch.randn(1_000_000)
    alone, idle = values.sum(), threads()
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            with sharing_cores():
                assert wait_until(lambda: threads() > idle + cores)
                assert torch.equal(values.sum(), alone)
        finally:
            busy.kill()
            torch.set_num_threads(before)
    assert "Other processes use the cores" in capsys.readouterr().out and wait_until(lambda: threads() <= idle)
