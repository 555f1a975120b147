"""Subprocess behavior: imports, terminals, signals, pipes and concurrency."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import pytest
from fixtures.commands import CLI_COMMAND

from gaborpls import cli

pytest_plugins = ["fixtures.commands"]

TIMEOUT_SECONDS = 60  # exceeded only if the process hangs


@pytest.fixture(autouse=True)
def default_environment(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)


def run_subprocess(command_line, **options):
    return subprocess.run(
        CLI_COMMAND + command_line.split(), stderr=subprocess.PIPE, timeout=TIMEOUT_SECONDS, **options
    )


@contextmanager
def spawn_in_terminal(command_line):
    """Yield the process and a function that reads its output up to the text `until`, or to EOF."""
    master_fd, slave_fd = pty.openpty()
    child = subprocess.Popen(
        CLI_COMMAND + command_line.split(),
        stdin=slave_fd,
        stdout=slave_fd,
        stderr=slave_fd,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # background jobs ignore SIGINT
    )
    os.close(slave_fd)

    def read_output(until=None):
        output = b""
        with suppress(OSError):  # Linux raises EIO once slave_fd is closed
            while not (until and until.encode() in output):
                assert select.select([master_fd], [], [], TIMEOUT_SECONDS)[0], output
                if not (chunk := os.read(master_fd, 4096)):
                    break
                output += chunk
        return output.decode(errors="replace")

    try:
        yield child, read_output
    finally:
        child.kill()
        child.wait()
        os.close(master_fd)


def test_help_imports_no_numeric_library():
    script = """if True:
        import sys
        from gaborpls import cli
        assert not any(cli.run_command([*name, "--help"]) for name in [[], *zip(cli.COMMANDS.split())])
        sys.exit(" ".join({"numpy", "scipy", "sklearn", "PIL", "pyfftw", "cv2"} & sys.modules.keys()) or None)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert all(f"Usage: gaborpls {name} " in result.stdout for name in cli.COMMANDS.split())


def test_version_option_prints_package_version(gaborpls, monkeypatch):
    monkeypatch.setattr(metadata, "version", {"gaborpls": "1.2.3"}.get)
    assert gaborpls("--version").stdout == "gaborpls 1.2.3\n"


@pytest.mark.parametrize(("label", "exit_code"), [("p1", 0), ("p2", 1), ("nobody", 2)])
def test_verify_exit_code_propagates_to_process(gaborpls, label, exit_code):
    result = run_subprocess(f"verify model {label} probes/p1/3.png", stdout=subprocess.PIPE)
    assert result.returncode == exit_code
    assert len((result.stderr if exit_code == 2 else result.stdout).splitlines()) == 1


def test_unhandled_exception_exits_with_code_2():
    script = "from gaborpls import cli; cli.app = None; cli.main()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 2
    assert "TypeError" in result.stderr


def test_identify_prints_escaped_table_when_stdout_is_a_terminal(gaborpls):
    Path("probes/p0/3.png").rename("probes/p0/\x1b[2J[red].png")
    with spawn_in_terminal("identify model probes") as (child, read_output):
        header, first_row, *_ = read_output().splitlines()
        assert child.wait() == 0
    assert header.split()[:3] == ["Image", "Subject", "Distance"]
    assert first_row.split()[:2] == [r"probes/p0/\x1b[2J[red].png", "p0"]


@pytest.mark.parametrize(
    ("command", "progress_label"),
    [("enroll model many.csv", "Extracting features"), ("identify model many.csv -o out", "Identifying")],
)
def test_sigint_restores_cursor_and_modifies_no_files(gaborpls, command, progress_label):
    Path("many.csv").write_text("path,label\n" + "faces/p0/0.png,p0\n" * 30_000)
    original_state = Path("model").read_bytes(), sorted(Path().iterdir())
    with spawn_in_terminal(command) as (child, read_output):
        assert progress_label in read_output(until=progress_label)
        child.send_signal(signal.SIGINT)
        remaining_output = read_output()
        assert child.wait(TIMEOUT_SECONDS) == 130
    assert "Traceback" not in remaining_output
    assert "\x1b[?25h" in remaining_output  # the show-cursor escape sequence
    assert (Path("model").read_bytes(), sorted(Path().iterdir())) == original_state


@pytest.mark.parametrize("command", ["identify model faces --top 10", "verify model p1 probes/p1/3.png"])
def test_broken_pipe_exits_with_code_141_and_empty_stderr(gaborpls, command):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    result = run_subprocess(command, stdout=write_fd)
    os.close(write_fd)
    assert (result.returncode, result.stderr) == (141, b"")


def test_verify_succeeds_when_stdout_is_closed(gaborpls):
    assert run_subprocess("verify model p1 probes/p1/3.png", preexec_fn=lambda: os.close(1)).returncode == 0


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_stdout_write_failure_exits_with_code_2(gaborpls):
    with Path("/dev/full").open("w") as full_device:
        result = run_subprocess("identify model probes", stdout=full_device)
    assert result.returncode == 2
    assert result.stderr.splitlines() == [b"Error: [Errno 28] No space left on device"]


def test_csv_is_utf8_when_stdout_encoding_is_ascii(gaborpls, monkeypatch):
    Path("newcomers/p20").rename("newcomers/김")
    gaborpls("enroll model newcomers")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert ",1,김," in run_subprocess("identify model newcomers", stdout=subprocess.PIPE).stdout.decode()


def test_concurrent_process_updates_are_all_applied(gaborpls):
    commands = ["enroll model newcomers", "remove model p0", "remove model p1"]
    children = [subprocess.Popen(CLI_COMMAND + command.split()) for command in commands]
    assert [child.wait(TIMEOUT_SECONDS) for child in children] == [0, 0, 0]
    labels = json.loads(gaborpls("info model --json").stdout)["labels"]
    assert set(labels) == {f"p{index}" for index in [*range(2, 10), 20, 21]}
    assert not list(Path().glob(".*"))


def test_identify_output_is_unchanged_when_stderr_is_closed(gaborpls):
    result = run_subprocess("identify model probes", stdout=subprocess.PIPE, preexec_fn=lambda: os.close(2))
    assert (result.returncode, result.stdout.decode()) == (0, gaborpls("identify model probes").stdout)


@pytest.fixture
def run_unprivileged(gaborpls):
    """Run a command with file permissions enforced, even for root."""
    prefix = "setpriv --bounding-set=-dac_override,-dac_read_search " * (os.geteuid() == 0)
    Path("secret").touch(0)
    if subprocess.run(f"{prefix}test ! -r secret", shell=True, capture_output=True).returncode:
        pytest.skip("cannot drop the capabilities that bypass file permissions")
    return lambda command_line: subprocess.run(
        prefix.split() + CLI_COMMAND + command_line.split(), capture_output=True, text=True
    )


def test_identify_continues_after_permission_error_on_probe(run_unprivileged):
    result = run_unprivileged("identify model secret probes/p0/3.png")
    assert result.returncode == 1
    assert "secret: permission denied" in result.stderr
    assert "probes/p0/3.png,1,p0" in result.stdout


@pytest.mark.parametrize(
    "command",
    [
        "info locked/model",
        "verify model p0 locked/0.png",
        "train faces -o locked/a/b",
        "embed model faces -o locked/a",
    ],
)
def test_permission_error_names_inaccessible_directory(run_unprivileged, command):
    Path("locked").mkdir(0)
    result = run_unprivileged(command)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "locked" in line and "permission" in line.lower()
