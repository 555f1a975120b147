from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gaborpls.cli import options
from gaborpls.cli.terminal import format_count, print_diagnostic


def embed(
    model: options.ModelFile,
    data: Annotated[Path, Argument(metavar="DATA", help="As for train, but labels are optional.")],
    output: Annotated[Path, Option("--output", "-o", metavar="STORE", help="The output directory.")],
    detect: options.Detect = None,
    detector: options.Detector = None,
    min_face_size: options.MinFaceSize = None,
    pattern: options.Pattern = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Compute the embeddings of any number of images, into a store for enroll and identify.

    Run it again to resume, or to add new and changed files. Images that cannot be used are reported, the
    rest are processed, and the exit code is 1.

    \b
      gaborpls embed people.model archive -o archive.store
      gaborpls identify people.model archive.store -o names.csv
    """
    from gaborpls.cli.context import BatchObserver, open_context
    from gaborpls.pipeline.recognition import RecognitionPipeline

    with open_context(BatchObserver(), jobs, scheduler, detect, detector, min_face_size) as context:
        counts = RecognitionPipeline.load(model, context).fill_store(data, pattern, output)
    total = format_count(counts.computed + counts.reused, "image")
    print_diagnostic(
        f"{output} holds {total}: {counts.computed:,} computed and {counts.reused:,} kept. "
        f"{counts.failed:,} failed."
    )
    raise Exit(1 if counts.failed else 0)
