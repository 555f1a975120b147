from pathlib import Path
from typing import Annotated

from typer import Option

from gaborpls.cli import options
from gaborpls.cli.terminal import print_diagnostic, show_progress
from gaborpls.errors import import_extra


def reproduce(
    data: options.Data,
    output: Annotated[
        Path, Option("--output", "-o", metavar="REPORT", help="An .html file, or a directory.")
    ],
    repeats: Annotated[int, Option(min=1, metavar="R", help="Random splits for each figure.")] = 5,
    lausanne: Annotated[
        bool, Option("--lausanne", help="DATA is XM2VTS: verify by LP1, at size 128.")
    ] = False,
    seed: options.Seed = 0,
    size: options.Size = None,
    detect: options.Detect = None,
    detector: options.Detector = None,
    pattern: options.Pattern = None,
    jobs: options.Jobs = None,
) -> None:
    """Rerun both papers' experiments, into an HTML report and CSV tables.

    Needs the plot extra, and at least four subjects with three images each. The papers' figures are for ORL
    with eye positions, and for XM2VTS.

    \b
      gaborpls reproduce orl-eyes.csv -o report.html
    """
    import_extra("matplotlib", "plot")
    import numpy as np

    from gaborpls.cli.context import ProgressObserver, open_context
    from gaborpls.evaluation import lausanne as xm2vts
    from gaborpls.evaluation.papers import report
    from gaborpls.evaluation.papers.published import PUBLISHED
    from gaborpls.evaluation.papers.tables import Study
    from gaborpls.evaluation.protocols import create_verification_split
    from gaborpls.images.listing import iter_dataset, list_labeled_images
    from gaborpls.model.config import build_config
    from gaborpls.pipeline.inputs import ListedImages, create_training_extractor, extract_labeled_features
    from gaborpls.preprocessing.cropping import ALIGNMENTS
    from gaborpls.storage.atomic import check_replaceable, create_signature_check, write_atomically

    if lausanne:
        entries, split = xm2vts.apply_lausanne_protocol(iter_dataset(data), "lp1")
        size = size or 128
    else:
        entries = list_labeled_images(data, pattern)
        split = None
    images = ListedImages(entries)
    labels = np.array(images.labels)
    image_counts = np.unique(labels, return_counts=True)[1]
    images_per_subject = int(np.clip(np.median(image_counts) - 2, 1, 3))
    split = split or create_verification_split(labels, images_per_subject, seed)

    page_path = output if output.suffix.lower() in (".html", ".htm") else output / "report.html"
    if page_path != output:
        check_replaceable(output, "a directory", Path.is_dir)
        output.mkdir(0o700, exist_ok=True)
    csv_paths = {name: page_path.with_name(f"{page_path.stem}-{name}.csv") for name in PUBLISHED}
    is_report_file = create_signature_check(report.PAGE_SIGNATURE, report.CSV_HEADER.encode())
    for path in page_path, *csv_paths.values():
        check_replaceable(path, "part of a report", is_report_file)

    features = {}
    with open_context(ProgressObserver(), jobs, detect=detect, detector=detector) as context:
        for feature_type in "gabor", "pixels":
            config = build_config("paper", features=feature_type, size=size or None)
            extractor = create_training_extractor(config.extractor, images, context)
            features[feature_type], _ = extract_labeled_features(extractor, images, labels, context)
    study = Study(features, labels, split, images_per_subject, repeats, seed, jobs)
    tables = []
    with show_progress("Computing tables", len(csv_paths)) as advance:
        for table in study.compute_tables():
            tables.append(table)
            advance(1)
    example_crop = features["pixels"][0].reshape(config.extractor.size, -1)
    alignment = ALIGNMENTS[extractor.cropper.alignment]
    contents = {csv_paths[table.name]: report.format_table_csv(table) for table in tables}
    contents[page_path] = report.render_page(study, tables, example_crop, data.resolve().name, alignment)
    for path, text in contents.items():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text, "utf-8")
    print_diagnostic(f"Wrote {page_path}, and {len(tables)} CSV tables beside it.")
