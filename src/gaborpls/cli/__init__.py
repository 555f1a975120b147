"""The command line: one module per command, which parses its options, calls the library and prints.

Commands import the library inside their functions, so that `--help` loads no numeric code.
"""

import gc
import os
import re
import sys
import warnings
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Annotated

import typer

from gaborpls.cli.terminal import print_diagnostic
from gaborpls.errors import InputError, MissingExtraError

COMMANDS = "demo train identify verify enroll remove info embed align evaluate metrics reproduce bench"
EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for _name in COMMANDS.split():
    app.command(_name)(getattr(import_module(f"gaborpls.cli.{_name}"), _name))


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print("gaborpls", import_module("gaborpls").__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Recognise faces from one or a few images per subject.

    \b
    Put each subject's images in a subdirectory of faces/, then:
      gaborpls train faces -o people.model
      gaborpls identify people.model new.jpg

    The images may be face crops, or photographs, which need the detect extra.
    """


def main() -> None:
    # Imports dominate a short command's time. pyFFTW's unused wrappers would import scipy.fft and Dask, and
    # the garbage collector would scan each new module repeatedly.
    sys.modules.setdefault("pyfftw.interfaces", ModuleType("pyfftw.interfaces"))
    gc.set_threshold(100_000)
    if not (sys.stdout and sys.stderr):  # the caller closed one
        null_file = open(os.open(os.devnull, os.O_WRONLY), "w", errors="replace", closefd=False)  # noqa: SIM115
        sys.stdout = sys.stdout or null_file
        sys.stderr = sys.stderr or null_file
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = EXIT_ERROR  # Python's default of 1 would mean a rejected claim
    try:
        code = run_command(sys.argv[1:])
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        if code > 1:  # A normal exit would join running threads, and retry a failed write.
            with suppress(OSError):
                sys.stdout.flush()
            os._exit(code)
    gc.freeze()  # skips the final garbage collection
    sys.exit(code)


def run_command(arguments: list[str]) -> int:
    """Return the exit code of one command. 1 is a rejected claim, or a batch with failed files."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print_diagnostic(f"Warning: {message}")
        warnings.filterwarnings("ignore", module="PIL")  # image reading has its own size limit and errors
        try:
            return _dispatch_command(arguments)
        except KeyboardInterrupt:
            return EXIT_INTERRUPTED
        except BrokenPipeError:
            return EXIT_BROKEN_PIPE
        except typer.TyperException as error:
            command = f"gaborpls {arguments[0]}" if arguments[0] in COMMANDS.split() else "gaborpls"
            cause = error.format_message()
            period = "" if cause.endswith((".", "?")) else "."
            print_diagnostic(f"Error: {cause}{period} See {command} --help.")
        except (InputError, MissingExtraError) as error:
            print_diagnostic(f"Error: {error}")
        except OSError as error:
            path_message = (
                f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
            )
            print_diagnostic(f"Error: {path_message if error.filename else error}")
        except MemoryError:
            print_diagnostic(
                "Error: Out of memory. Use fewer images at a time, or train with a smaller --memory."
            )
    return EXIT_ERROR


def _dispatch_command(arguments: list[str]) -> int:
    # An empty path would mean the working directory.
    if any(re.fullmatch(r"(--[\w-]+=)?", argument) for argument in arguments):
        raise InputError("An argument is empty. If it came from a shell variable, set that first.")
    try:
        code = app(arguments or ["--help"], prog_name="gaborpls", standalone_mode=False)
    except SystemExit as error:  # Typer converts a broken pipe to exit code 1
        raise error.__context__ or error from None
    sys.stdout.flush()  # a result that cannot be written is an error
    return int(code or 0)
