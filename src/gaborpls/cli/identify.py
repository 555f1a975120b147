import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gaborpls.cli import options
from gaborpls.cli.terminal import format_count, print_diagnostic


def identify(
    model: options.ModelFile,
    probes: Annotated[
        list[Path],
        Argument(metavar="PROBES", help="Images, directories, manifests or stores.", readable=False),
    ],
    top: Annotated[int, Option(min=1, metavar="K", help="The number of candidates per probe.")] = 1,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.csv", help="Write CSV to a file.")
    ] = None,
    table: Annotated[
        bool | None, Option("--table/--csv", help="By default a terminal gets a table, and a pipe CSV.")
    ] = None,
    detect: options.Detect = None,
    detector: options.Detector = None,
    min_face_size: options.MinFaceSize = None,
    false_alarm: options.FalseAlarm = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Identify the faces in probe images, or reject them as not enrolled.

    The CSV has the columns path,rank,label,distance,known, and x,y,width,height,face,confidence for detected
    faces, which are listed largest first.
    Images that cannot be used are reported, the rest are processed, and the exit code is 1.

    \b
      gaborpls identify people.model new.jpg
      gaborpls identify people.model today --top 3 -o names.csv
    """
    from gaborpls.cli.context import BatchObserver, open_context
    from gaborpls.cli.output import CSV_HEADER, create_csv_writer, create_table_writer
    from gaborpls.pipeline.recognition import RecognitionPipeline
    from gaborpls.storage.atomic import check_replaceable, create_signature_check, write_atomically

    if output == Path("-"):
        output = None
        table = False
    if table is None:
        table = sys.stdout.isatty()
    observer = BatchObserver(has_progress_bar=bool(output) or not sys.stdout.isatty())
    with ExitStack() as stack:
        context = stack.enter_context(
            open_context(observer, jobs, scheduler, detect, detector, min_face_size)
        )
        pipeline = RecognitionPipeline.load(model, context).override_rates(false_alarm=false_alarm)
        if output:
            check_replaceable(output, "a result of identify", create_signature_check(CSV_HEADER.encode()))
        # Closing the generator removes its progress bar, also after an error.
        results = stack.enter_context(closing(pipeline.identify_files(probes, top)))
        has_boxes = detect or pipeline.model.alignment == "detect"
        if output:
            temporary_path = stack.enter_context(write_atomically(output))
            file = stack.enter_context(temporary_path.open("w", encoding="utf-8", newline=""))
            write_result = create_csv_writer(file, has_boxes)
        elif table:
            write_result = create_table_writer(has_boxes)
        else:
            write_result = create_csv_writer(sys.stdout, has_boxes)
        for paths, result in results:
            write_result(paths, result)
    if observer.failure_count:
        print_diagnostic(f"{format_count(observer.failure_count, 'image')} could not be used.")
        raise Exit(1)
