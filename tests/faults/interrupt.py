"""Kill train, enroll, remove and embed at random times, and run them with insufficient disk space.

    python tests/faults/interrupt.py --kills 200 --full 40 --mount

The output must equal the old or the new result and have owner-only permissions. The next run must succeed
and leave no temporary files. With --mount, which requires root, the disk is a small tmpfs. Otherwise
RLIMIT_FSIZE simulates a full disk.
"""

import argparse
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from PIL import Image

from gaborpls import cli
from gaborpls.images.synthetic import synthetic_faces
from gaborpls.pipeline import embedding
from gaborpls.storage import serialization
from gaborpls.storage.store import Store, is_store

DISK_DIRECTORY = Path("disk")
FILLER_PATH = Path("disk/filler")
MODEL_PATH = DISK_DIRECTORY / "out/model"
STORE_PATH = DISK_DIRECTORY / "out/store"
COMMANDS = {
    "train": f"train second.csv -o {MODEL_PATH} --size 33",
    "enroll": f"enroll {MODEL_PATH} second.csv",
    "remove": f"remove {MODEL_PATH} 3",
    "embed": f"embed old/model list.csv -o {STORE_PATH}",
}
WRITER_FUNCTIONS = {
    "write_atomically",
    "lock_output",
    "commit_output",
    "_fsync_path",
    "_lock_staging_directory",
    "write_shard",
    "write_tensor_file",
    "create",
    "rewrite_manifest",
    "_compute_checksum",
}


def fork_command(command, setup=None):
    """Run `command` in a forked child, which skips the imports so that SIGKILL interrupts the command."""
    read_fd, write_fd = os.pipe()
    if not (child_pid := os.fork()):
        try:
            os.dup2(write_fd, 2)
            if setup:
                setup()
            os._exit(cli.run_command(command.split()))
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os._exit(70)
    os.close(write_fd)
    return child_pid, read_fd


def wait_for_command(child_pid, read_fd):
    with os.fdopen(read_fd) as pipe:
        stderr = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]), stderr


def assert_command_succeeds(command, setup=None):
    exit_code, stderr = wait_for_command(*fork_command(command, setup))
    assert exit_code == 0, f"{command}: {stderr}"
    return stderr


def make_writer_tracer(callback):
    def trace_line(frame, event, _):
        callback()
        return trace_line

    def trace_call(frame, event, _):
        in_storage = frame.f_globals.get("__package__") == "gaborpls.storage"
        return trace_line if in_storage and frame.f_code.co_name in WRITER_FUNCTIONS else None

    return lambda: sys.settrace(trace_call)


def read_result():
    """Return the contents of the store or model, or None if neither exists. Corruption raises an error."""
    if is_store(STORE_PATH) and (store := Store.open(STORE_PATH)).names is not None:
        rows = (
            zip(shard.rows, map(bytes, shard.features), map(bytes, shard.embeddings), strict=True)
            for shard in store.iter_shards()
        )
        return sorted(row for shard_rows in rows for row in shard_rows)
    if MODEL_PATH.exists():
        model = serialization.load_model(MODEL_PATH).model
        return [array.tobytes() for array in (model.subject_labels, model.features, model.templates)]
    return None


def find_leftover_files():
    expected = {MODEL_PATH, STORE_PATH, STORE_PATH / "manifest.json"}
    for name in (Store.open(STORE_PATH).names or []) if is_store(STORE_PATH) else []:
        expected |= set(STORE_PATH.glob(f"{name}.*"))
    return {*MODEL_PATH.parent.rglob("*"), *Path("temporary").iterdir()} - expected


class Scenario:
    """One command, run with or without a previous result at its output path."""

    def __init__(self, name, has_previous_result):
        self.name = name
        self.command = COMMANDS[name]
        self.has_previous_result = has_previous_result
        self.reset()
        self.old_result = read_result()
        start_time = time.monotonic()
        assert_command_succeeds(self.command)
        self.duration_seconds = time.monotonic() - start_time
        self.new_result = read_result()
        sizes = [path.stat().st_size for path in MODEL_PATH.parent.rglob("*")]
        self.max_file_bytes = max(sizes)
        self.total_bytes = sum(sizes)
        assert self.new_result not in (None, self.old_result)
        self.reset()
        self.writer_line_count = assert_command_succeeds(
            self.command, make_writer_tracer(lambda: os.write(2, b"\a"))
        ).count("\a")

    def reset(self):
        shutil.rmtree(MODEL_PATH.parent, ignore_errors=True)
        MODEL_PATH.parent.mkdir()
        if self.has_previous_result and self.name == "embed":
            shutil.copytree("old/store", STORE_PATH)
        elif self.has_previous_result:
            shutil.copy("old/model", MODEL_PATH)

    def run_and_kill(self, rng, trigger):
        if trigger == "writer line":
            line_counter = count()
            target_line = rng.randrange(self.writer_line_count)
            install_tracer = make_writer_tracer(
                lambda: next(line_counter) == target_line and os.kill(os.getpid(), signal.SIGKILL)
            )
            return wait_for_command(*fork_command(self.command, install_tracer))[0]
        child_pid, read_fd = fork_command(self.command)
        if trigger == "random delay":
            time.sleep(rng.uniform(0, self.duration_seconds))
        else:  # this trigger can also interrupt a write system call
            waitid_arguments = os.P_PID, child_pid, os.WEXITED | os.WNOHANG | os.WNOWAIT
            staging_directory = (
                STORE_PATH / ".manifest.json.partial"
                if self.name == "embed"
                else MODEL_PATH.parent / ".model.partial"
            )
            while not staging_directory.exists() and not os.waitid(*waitid_arguments):
                time.sleep(1e-4)
            time.sleep(rng.uniform(0, self.duration_seconds / 2 if self.name == "embed" else 0.004))
        os.kill(child_pid, signal.SIGKILL)
        return wait_for_command(child_pid, read_fd)[0]

    def run_with_full_disk(self, fraction, mounted):
        if mounted:
            with FILLER_PATH.open("wb") as file:
                os.posix_fallocate(
                    file.fileno(),
                    0,
                    shutil.disk_usage(DISK_DIRECTORY).free - int(fraction * self.total_bytes),
                )
            exit_code, stderr = wait_for_command(*fork_command(self.command))
            FILLER_PATH.unlink()
        else:
            limit = (int(fraction * self.max_file_bytes),) * 2
            exit_code, stderr = wait_for_command(
                *fork_command(self.command, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
            )
        if exit_code:
            assert exit_code == 2 and stderr.startswith("Error: Cannot write") and stderr.count("\n") == 1, (
                stderr
            )
            assert not list(MODEL_PATH.parent.rglob("*.partial"))
        assert read_result() == (self.old_result if exit_code else self.new_result)

    def check_recovery(self):
        """Assert that the output is intact and the next command succeeds. Return "old" or "new"."""
        actual = read_result()
        assert actual in (self.old_result, self.new_result), f"{self.name} wrote a partial result"
        assert not any(path.stat().st_mode & 0o077 for path in MODEL_PATH.parent.iterdir())
        if actual == self.new_result and self.name != "embed":
            assert_command_succeeds(
                f"remove {MODEL_PATH} {serialization.load_model(MODEL_PATH).model.subject_labels[0]}"
            )
        else:
            assert_command_succeeds(self.command)
            assert read_result() == self.new_result
        assert not find_leftover_files(), find_leftover_files()
        return "new" if actual == self.new_result else "old"


def create_inputs():
    for directory in DISK_DIRECTORY, Path("faces"), Path("old"), Path("temporary"):
        directory.mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(Path("temporary").resolve())
    rows = []
    for index, (image, subject) in enumerate(zip(*synthetic_faces(130, 2, size=32), strict=True)):
        Image.fromarray(image).save(f"faces/{index}.png")
        rows.append(f"faces/{index}.png,{subject}\n")

    def write_manifest(name, manifest_rows):
        Path(name).write_text("path,label\n" + "".join(manifest_rows))

    write_manifest("first.csv", rows[:20])
    write_manifest("second.csv", rows[20:44])
    write_manifest("list.csv", rows[:150])
    cli.run_command(["train", "first.csv", "-o", "old/model", "--size", "33"])
    cli.run_command(["embed", "old/model", "list.csv", "-o", "old/store"])
    write_manifest("list.csv", rows[70:])  # deletes one old shard, shrinks one and retains one


@contextmanager
def mount_disk(mounted):
    if mounted:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", DISK_DIRECTORY], check=True)
    try:
        yield
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", DISK_DIRECTORY], check=True)


def run_trials(name, options):
    rng = random.Random(options.seed)
    scenarios = [
        Scenario(name, has_previous_result)
        for has_previous_result in ([True, False] if name in ("train", "embed") else [True])
    ]
    kill_counts = Counter()
    full_disk_counts = Counter()
    while kill_counts["old"] + kill_counts["new"] < options.kills:
        (scenario := rng.choice(scenarios)).reset()
        exit_code = scenario.run_and_kill(
            rng, rng.choice(["writer line"] * 2 + ["random delay", "staging directory"])
        )
        assert exit_code in (0, -signal.SIGKILL)
        if exit_code:  # 0 means that the command exited before SIGKILL
            kill_counts["while writing"] += bool(find_leftover_files())
            kill_counts[scenario.check_recovery()] += 1
    for step in range(options.full):
        (scenario := rng.choice(scenarios)).reset()
        scenario.run_with_full_disk(1.2 * (step + rng.random() * bool(step)) / options.full, options.mount)
        full_disk_counts[scenario.check_recovery()] += 1
    print(
        f"{name}: {options.kills} kills, {kill_counts['while writing']} while writing, "
        f"left {kill_counts['old']} old and {kill_counts['new']} new; "
        f"{options.full} full-disk runs left {full_disk_counts['old']} old and {full_disk_counts['new']} new",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=200, help="number of kills per command")
    parser.add_argument("--full", type=int, default=40, help="number of disk sizes per command")
    parser.add_argument("--mount", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    embedding.SHARD_VALUES = 2**16  # several shards from few images
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        create_inputs()
        with mount_disk(options.mount):
            for name in COMMANDS:
                run_trials(name, options)


if __name__ == "__main__":
    main()
