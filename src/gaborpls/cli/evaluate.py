import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gaborpls.cli import options
from gaborpls.cli.terminal import format_percent, print_diagnostic, print_table, show_progress
from gaborpls.errors import InputError

PROTOCOLS = ("identification", "verification", "lp1", "lp2", "pairs")


def evaluate(
    data: options.Data,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="default or paper. With --method or --features it is paper.")
    ] = None,
    method: options.Method = None,
    features: options.Features = None,
    train_per_class: Annotated[int, Option(min=1, metavar="K", help="Training images per subject.")] = 3,
    repeats: Annotated[int, Option(min=1, metavar="R", help="Random splits, for identification.")] = 20,
    protocol: Annotated[
        str, Option(metavar="NAME", help="identification, verification, pairs, or lp1 or lp2 for XM2VTS.")
    ] = "identification",
    pairs: Annotated[
        Path | None, Option(metavar="FILE", help="The folds of --protocol pairs, as in LFW's pairs.txt.")
    ] = None,
    unsupervised: Annotated[
        bool, Option("--unsupervised", help="With --protocol pairs, use labels only for the threshold.")
    ] = False,
    scores: Annotated[
        Path | None,
        Option(metavar="DIRECTORY", help="Write genuine.txt and impostor.txt there, as similarities."),
    ] = None,
    as_json: options.Json = False,
    seed: options.Seed = 0,
    size: options.Size = None,
    illumination: options.Illumination = None,
    kernel: options.KernelName = None,
    components: options.Components = None,
    metric: options.Metric = None,
    detect: options.Detect = None,
    detector: options.Detector = None,
    pattern: options.Pattern = None,
    skip_bad: options.SkipBad = False,
    jobs: options.Jobs = None,
) -> None:
    """Measure accuracy on labelled faces.

    --preset evaluates a whole preset. --method uses the papers' preprocessing, so that methods are compared
    on the same features.

    \b
      gaborpls evaluate faces --train-per-class 1
      gaborpls evaluate faces --method lda --features pixels --json
      gaborpls evaluate lfw --protocol pairs --pairs pairs.txt
    """
    import numpy as np

    from gaborpls._utils.validation import check_choice
    from gaborpls.cli.context import ProgressObserver, SkipBadObserver, open_context
    from gaborpls.evaluation import protocols, summaries
    from gaborpls.evaluation.lausanne import ROLES, apply_lausanne_protocol
    from gaborpls.evaluation.pair_files import list_pair_images, read_pairs
    from gaborpls.evaluation.pairs import evaluate_pairs, extract_pair_dataset
    from gaborpls.evaluation.score_files import format_scores
    from gaborpls.images.listing import iter_dataset, list_labeled_images
    from gaborpls.model.config import build_config
    from gaborpls.pipeline.inputs import ListedImages, create_training_extractor, extract_labeled_features
    from gaborpls.storage.atomic import prepare_output_directory, write_atomically

    check_choice("--protocol", protocol, PROTOCOLS)
    if (protocol == "pairs") != (pairs is not None) or (unsupervised and pairs is None):
        raise InputError("--protocol pairs and --pairs FILE need each other, and --unsupervised needs both.")
    if pairs and any((method, kernel, components, metric, scores)):
        raise InputError(
            "--protocol pairs fits its own projection. Omit --method, --kernel, --components, --metric and --scores."
        )
    preset = preset or ("paper" if method or features else "default")
    if protocol in ROLES:
        entries, fixed_split = apply_lausanne_protocol(iter_dataset(data), protocol)
        size = size or (128 if preset == "paper" else None)
    else:
        entries = (list_pair_images if pairs else list_labeled_images)(data, pattern)
        fixed_split = None
    config = build_config(
        preset,
        method,
        features,
        size=size,
        illumination=illumination,
        kernel=kernel,
        n_components=components,
        metric=metric,
    )
    if pairs:
        pair_indices = read_pairs(pairs, entries)
        with open_context(SkipBadObserver(skip_bad=True), jobs, detect=detect, detector=detector) as context:
            dataset = extract_pair_dataset(config.extractor, entries, pair_indices, context)
            pair_summary = evaluate_pairs(dataset, not unsupervised, context)
        _print_pair_summary({"protocol": protocol, "preset": preset} | pair_summary, as_json)
        return
    if scores:
        prepare_output_directory(scores, "scores")
    images = ListedImages(entries)
    observer = (
        ProgressObserver() if fixed_split else SkipBadObserver(skip_bad)
    )  # a fixed split needs every image
    with open_context(observer, jobs, detect=detect, detector=detector) as context:
        extractor = create_training_extractor(config.extractor, images, context, images.labels)
        feature_matrix, labels = extract_labeled_features(extractor, images, images.labels, context)
    compute_distances = protocols.create_method(config, jobs)
    score_sets = []

    def run_trials(splits: list[protocols.Split]) -> Iterator[protocols.Trial]:
        with show_progress("Evaluating", repeats) as advance:
            for split in splits:
                trial = protocols.run_trial(compute_distances, feature_matrix, labels, split)
                yield trial
                if scores:
                    score_sets.append(trial.split_scores())
                advance(1)

    summary: dict[str, Any] = {
        "protocol": protocol,
        "preset": preset,
        "method": config.method,
        "features": config.extractor.features,
        "alignment": extractor.cropper.alignment,
    }
    if protocol == "identification":
        splits = protocols.random_splits(labels, train_per_class, repeats, seed)
        used_count = sum(map(len, splits[0]))
        summary["train_per_class"] = train_per_class
        summary |= summaries.summarize_trials(run_trials(splits))
    else:
        split = fixed_split or protocols.create_verification_split(labels, train_per_class, seed)
        used_count = sum(map(len, split))
        result = protocols.run_verification(compute_distances, feature_matrix, labels, split)
        score_sets.append(result.test)
        summary |= summaries.summarize_verification(result)
    if unused_count := len(labels) - used_count:
        print_diagnostic(
            f"Warning: Excluded {unused_count:,} image(s) of subjects that have too few to train and test on."
        )
    if scores:
        for name, distances in zip(("genuine", "impostor"), zip(*score_sets, strict=True), strict=True):
            with write_atomically(scores / f"{name}.txt") as temporary_path:
                temporary_path.write_text(format_scores(-np.concatenate(distances)))
    if as_json:
        print(json.dumps(summary, indent=2))
    else:
        _print_summary(summary)


def _print_pair_summary(summary: dict[str, Any], as_json: bool) -> None:
    if failed_count := summary["failed_pairs"]:
        print_diagnostic(f"Warning: Counted {failed_count:,} pair(s) with an unusable image as errors.")
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    variant = "unsupervised" if summary["unsupervised"] else "unrestricted"
    print(
        "{pairs:,} pairs in {folds} folds, {0}, preset {preset}, alignment {alignment}\n".format(
            variant, **summary
        )
    )
    rates = [format_percent(summary[name]) for name in ("accuracy", "standard_error")]
    print_table(["Accuracy", "Standard error"], [rates], right_aligned=range(2))


def _print_summary(summary: dict[str, Any]) -> None:
    print("{method} on {features} features, preset {preset}, alignment {alignment}".format_map(summary))
    if summary["protocol"] == "identification":
        print(
            "{people:,} subjects x {train_per_class}, {probes:,} probes, {repeats} splits\n".format_map(
                summary
            )
        )
        rates = [format_percent(summary[name]) for name in ("rank1", "rank1_std", "rank5", "eer")]
        print_table(["Rank 1", "Deviation", "Rank 5", "EER"], [rates], right_aligned=range(4))
        return
    print(f"Threshold {summary['threshold']:.4g}, at the EER of the evaluation set\n")
    rows = []
    for set_name in "evaluation", "test":
        counts = [f"{summary[set_name][name]:,}" for name in ("client_claims", "impostor_claims")]
        rates = [format_percent(summary[set_name][name]) for name in ("far", "frr", "ter", "hter")]
        rows.append([set_name, *counts, *rates])
    header = ["Set", "Genuine trials", "Impostor trials", "FAR", "FRR", "TER", "HTER"]
    print_table(header, rows, right_aligned=range(1, 7))
