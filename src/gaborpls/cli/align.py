from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gaborpls.cli import options
from gaborpls.cli.terminal import format_count, print_diagnostic


def align(
    data: Annotated[Path, Argument(metavar="DATA", help="As for train, but labels are optional.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIRECTORY", help="The output directory.")],
    preset: options.Preset = "default",
    size: options.Size = None,
    detect: options.Detect = None,
    detector: options.Detector = None,
    min_face_size: options.MinFaceSize = None,
    pattern: options.Pattern = None,
    jobs: options.Jobs = None,
) -> None:
    """Write the crops that train would use, and contact sheets of them.

    \b
      gaborpls align photos -o crops --detect
    """
    from gaborpls.cli.context import BatchObserver, open_context
    from gaborpls.model.config import build_config
    from gaborpls.pipeline.crop_export import export_crops

    extractor = build_config(preset, size=size).extractor
    observer = BatchObserver()
    with open_context(
        observer, jobs, detect=detect, detector=detector, min_face_size=min_face_size
    ) as context:
        crop_count = export_crops(extractor, data, pattern, output, context)
    hint = f" See {output / 'contact-sheet-1.png'}." if crop_count else ""
    print_diagnostic(f"{output} holds {format_count(crop_count, 'crop')}.{hint}")
    raise Exit(1 if observer.failure_count else 0)
