import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from gaborpls.cli import options
from gaborpls.cli.terminal import format_percent, print_table
from gaborpls.errors import InputError


def demo(
    data: Annotated[
        str | None,
        Argument(metavar="DATA", help="Your faces, as for train; or olivetti, which is downloaded."),
    ] = None,
    detect: options.Detect = None,
    detector: options.Detector = None,
    pattern: options.Pattern = None,
) -> None:
    """Train and identify with both presets, by default on synthetic faces."""
    import numpy as np

    from gaborpls.estimators.recognizer import Recognizer
    from gaborpls.evaluation.protocols import random_splits

    title, images, labels, eyes = _load_dataset(data, pattern)
    image_counts = np.unique(labels, return_counts=True)[1]
    images_per_subject = int(np.clip(np.median(image_counts) - 1, 1, 3))
    training_rows, probe_rows = random_splits(labels, images_per_subject, 1)[0]
    subject_labels = np.unique(labels[training_rows])
    nonmated_labels = subject_labels[: len(subject_labels) // 5]
    training_rows = training_rows[~np.isin(labels[training_rows], nonmated_labels)]
    probe_labels = labels[probe_rows]
    is_mated = np.isin(probe_labels, labels[training_rows])
    training_eyes = None if eyes is None else eyes[training_rows]
    probe_eyes = None if eyes is None else eyes[probe_rows]
    enrolled_count = len(subject_labels) - len(nonmated_labels)
    print(
        f"{title}\nTraining on {images_per_subject} image(s) each of {enrolled_count:,} subjects. "
        f"Identifying {is_mated.sum():,} mated and {np.sum(~is_mated):,} non-mated probes.\n"
    )

    rows = []
    for preset in "default", "paper":
        recognizer = Recognizer(preset, detect=detect, detector=detector)
        start_time = time.perf_counter()
        recognizer.fit(images[training_rows], labels[training_rows], training_eyes)
        fitted_time = time.perf_counter()
        result = recognizer.identify(images[probe_rows], 1, probe_eyes)
        durations = f"{fitted_time - start_time:.2f} s", f"{time.perf_counter() - fitted_time:.2f} s"
        is_correct = result.labels[:, 0] == probe_labels[result.images]
        mated_mask = is_mated[result.images] & (result.faces == 0)
        nonmated_mask = ~is_mated[result.images] & (result.faces == 0)
        rank_one_rate = format_percent(np.mean(is_correct[mated_mask]))
        accepted_rate = format_percent(np.mean((is_correct & result.known)[mated_mask]))
        rejected_rate = (
            format_percent(float(np.mean(~result.known[nonmated_mask]))) if nonmated_mask.any() else "-"
        )
        rows.append([preset, rank_one_rate, accepted_rate, rejected_rate, *durations])
    header = ["Preset", "Rank 1", "Rank 1 and known", "Non-mated rejected", "Train", "Identify"]
    print_table(header, rows, right_aligned=range(1, 6))
    print("\nNext: gaborpls train DIRECTORY -o people.model, with one subdirectory per subject.")


def _load_dataset(data: str | None, pattern: str | None) -> tuple[str, Any, Any, Any]:
    """Return a title, the images, their labels, and their eye positions or None."""
    import numpy as np

    from gaborpls.images.listing import list_labeled_images
    from gaborpls.images.synthetic import synthetic_faces

    if data is None:
        title = (
            "Synthetic faces, generated from a seed. They show the workflow, not the accuracy on real faces."
        )
        return title, *synthetic_faces(100, 8), None
    if data == "olivetti" and not Path(data).exists():
        from sklearn.datasets import fetch_olivetti_faces

        try:
            faces = fetch_olivetti_faces(n_retries=1)
        except OSError as error:
            raise InputError(
                f"Cannot download the Olivetti faces ({error}). Run demo without them."
            ) from error
        return "The ORL faces, by the Olivetti Research Laboratory.", faces.images, faces.target, None
    paths, labels, eyes = zip(*list_labeled_images(Path(data), pattern), strict=True)
    return "Your faces.", np.array(paths), np.array(labels), np.array(eyes) if all(eyes) else None
