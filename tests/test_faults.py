"""Smoke tests of the fault-injection scripts in faults/."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts rely on Linux's fork and limits")


def run_fault_script(script, *options):
    result = subprocess.run(
        [sys.executable, Path(__file__).parent / "faults" / script, *options], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_writes_are_atomic_under_sigkill_and_full_disk():
    report = run_fault_script("interrupt.py", "--kills", "5", "--full", "3")
    assert [line.partition(":")[0] for line in report.splitlines()] == ["train", "enroll", "remove", "embed"]


@pytest.mark.parametrize("reader", ["model", "store", "manifest"])
def test_fuzzed_files_are_accepted_or_raise_input_error(reader):
    assert f"{reader}: 30 cases" in run_fault_script("fuzz.py", reader, "--cases", "30")
