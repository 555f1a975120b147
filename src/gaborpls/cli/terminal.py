"""Messages, progress bars and tables. User-supplied text is escaped before it reaches the terminal."""

import sys
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager

from gaborpls._utils.escaping import escape_control_characters


def print_diagnostic(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun if count == 1 else noun + 's'}"


@contextmanager
def show_progress(
    description: str, total: int | None = None, is_enabled: bool = True
) -> Iterator[Callable[[int], None]]:
    """Yield a callback for the count of newly finished items. The bar appears only on a terminal."""
    if not (is_enabled and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    count_column = TaskProgressColumn("{task.completed:,} of {task.total:,}", "{task.fields[count]}")
    columns = description, BarColumn(), count_column, TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total, count="")
        yield lambda step: bar.update(task, advance=step, count=f"{bar.tasks[0].completed + step:,}")


def print_table(
    header: Sequence[str] | None, rows: Iterable[Sequence[object]], right_aligned: Container[int] = ()
) -> None:
    """Print aligned columns without truncating any cell. `right_aligned` holds column indices."""
    from rich.cells import cell_len

    all_rows = [header, *rows] if header else rows
    lines = [[escape_control_characters(str(cell)) for cell in row] for row in all_rows]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for index, cell in enumerate(line):
            padding = " " * (widths[index] - cell_len(cell))
            cells.append(padding + cell if index in right_aligned else cell + padding)
        print("  ".join(cells).rstrip())


def format_percent(rate: float) -> str:
    return f"{100 * rate:.2f}%" if rate >= 1e-3 or not rate else f"{100 * rate:.2g}%"
