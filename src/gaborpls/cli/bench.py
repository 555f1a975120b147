from typing import Annotated

from typer import Exit, Option

from gaborpls.cli import options
from gaborpls.cli.terminal import print_diagnostic, print_table, show_progress


def bench(
    people: Annotated[
        int, Option(min=6, max=1000, metavar="N", help="Subject count. XM2VTS has 200, which takes a minute.")
    ] = 50,
    jobs: options.Jobs = None,
) -> None:
    """Time each stage against plain NumPy, and check that the results agree."""
    from gaborpls.evaluation.benchmark import SIZE, describe_machine, run_benchmarks

    print(
        f"{describe_machine(jobs)}\nSynthetic faces of {SIZE} x {SIZE}, by the paper's method\n", flush=True
    )
    with show_progress("Benchmarking"):
        results = list(run_benchmarks(people, jobs))
    rows = [
        (
            result.name,
            f"{result.seconds:.4f}",
            f"{result.reference:.4f}",
            f"{result.reference / result.seconds:.1f}x",
            f"{result.difference:.0e}",
        )
        for result in results
    ]
    print_table(
        ["Stage", "gaborpls (s)", "NumPy (s)", "Speedup", "Difference"], rows, right_aligned=range(1, 5)
    )
    if mismatches := [result.name for result in results if not result.difference <= result.tolerance]:
        print_diagnostic(f"Error: The results disagree for: {'; '.join(mismatches)}.")
        raise Exit(1)
    print("\nThe results agree. Differences are relative to the largest value.")
