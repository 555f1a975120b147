import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gaborpls.cli import options
from gaborpls.cli.terminal import format_percent, print_table


def metrics(
    genuine: Annotated[Path, Argument(metavar="GENUINE", help="Genuine scores, one per line.")],
    impostor: Annotated[
        Path | None,
        Argument(metavar="IMPOSTOR", help="Impostor scores. Omit if GENUINE has labels, 1 and -1."),
    ] = None,
    distances: Annotated[bool, Option("--distances", help="Smaller scores are better.")] = False,
    far: Annotated[list[float] | None, Option(metavar="RATE", help="A target FAR. May be repeated.")] = None,
    drop_nan: Annotated[bool, Option("--drop-nan", help="Exclude comparisons that have no score.")] = False,
    as_json: options.Json = False,
) -> None:
    """Compute the EER, the AUC and verification rates from score files.

    \b
      gaborpls metrics genuine.txt impostor.txt --far 0.001
    """
    from gaborpls.evaluation.metrics import summary
    from gaborpls.evaluation.score_files import read_labelled_scores, read_scores

    if impostor is None:
        genuine_scores, impostor_scores = read_labelled_scores(genuine, drop_nan=drop_nan)
    else:
        genuine_scores = read_scores(genuine, drop_nan=drop_nan)
        impostor_scores = read_scores(impostor, drop_nan=drop_nan)
    result = summary(genuine=genuine_scores, impostor=impostor_scores, fars=far or None, distances=distances)
    if as_json:
        print(json.dumps(result, indent=2))
        return
    rows = [
        ("Scores", f"{len(genuine_scores):,} genuine, {len(impostor_scores):,} impostor"),
        ("AUC", f"{result['auc']:.5f}"),
        ("EER", f"{format_percent(result['eer'])} at threshold {result['eer_threshold']:.6g}"),
    ]
    for name in "far", "frr":
        lower, upper = map(format_percent, result[f"{name}_interval"])
        rows.append(
            (f"{name.upper()} at EER", f"{format_percent(result[name])}, 95% interval {lower} to {upper}")
        )
    for point in result["verification"]:
        title = f"Verified at FAR {100 * point['target_far']:g}%"
        rows.append((title, f"{format_percent(point['rate'])} at threshold {point['threshold']:.6g}"))
    print_table(None, rows)
