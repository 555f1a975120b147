import json
from typing import Annotated

from typer import Option

from gaborpls.cli import options
from gaborpls.cli.terminal import format_percent, print_table

MAX_LISTED_LABELS = 10


def info(
    model: options.ModelFile,
    labels: Annotated[bool, Option("--labels", help="List each subject's image count.")] = False,
    as_json: options.Json = False,
) -> None:
    """Describe a model: its subjects, configuration and thresholds."""
    from gaborpls.model.strategies import STRATEGIES
    from gaborpls.pipeline.labels import format_labels
    from gaborpls.preprocessing.cropping import ALIGNMENTS
    from gaborpls.storage.serialization import encode_description, load_model

    loaded_model, operating_point, _ = load_model(model)
    subject_labels = format_labels(loaded_model.subject_labels).tolist()
    image_count = len(loaded_model.class_indices)
    gallery = loaded_model.get_gallery(None)
    thresholds = loaded_model.get_thresholds(None)
    identification_threshold = thresholds.get_identification_threshold(operating_point.false_alarm)
    verification_threshold = thresholds.get_verification_threshold(operating_point.far)
    loaded_model.warn_if_uncalibrated()
    if as_json:
        fields = {
            "people": len(subject_labels),
            "images": image_count,
            "labels": subject_labels,
            **encode_description(loaded_model, operating_point),
            "known_threshold": identification_threshold,
            "verify_threshold": verification_threshold,
        }
        print(json.dumps(fields, indent=2))
        return
    if labels:
        print_table(["label", "images"], zip(subject_labels, gallery.counts, strict=True), right_aligned=[1])
        return
    config = loaded_model.config
    extractor = config.extractor
    fitted = loaded_model.fitted_projection
    listing = ", ".join(subject_labels[:MAX_LISTED_LABELS])
    if len(subject_labels) > MAX_LISTED_LABELS:
        listing += ", ..."
    fpir = format_percent(operating_point.false_alarm)
    far = format_percent(operating_point.far)
    rows = {
        "Subjects": f"{len(subject_labels):,}: {listing}",
        "Images": f"{image_count:,}",
        "Preset": config.overrides.get("preset"),
        "Alignment": f"{ALIGNMENTS[loaded_model.alignment]}, to {extractor.size} x {extractor.size}",
        "Illumination": extractor.illumination,
        "Features": f"{extractor.features}, {extractor.n_features:,} x {extractor.dtype}",
        "Method": f"{config.method}, {fitted.kernel.name} kernel, {fitted.n_components:,} components",
        "Fit": f"{fitted.strategy}: {STRATEGIES[fitted.strategy]}",
        "Known": f"{gallery.metric} distance below {identification_threshold:.4g}, for an FPIR of {fpir}",
        "Verified": f"{gallery.metric} distance below {verification_threshold:.4g}, for a FAR of {far}",
        "File": f"{model.stat().st_size / 1e6:,.1f} MB",
    }
    print_table(None, rows.items())
