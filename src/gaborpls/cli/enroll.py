from pathlib import Path
from typing import Annotated

from typer import Argument

from gaborpls.cli import options
from gaborpls.errors import InputError


def enroll(
    model: options.ModelFile,
    data: Annotated[Path, Argument(metavar="DATA", help="As for train, or a store from embed.")],
    detect: options.Detect = None,
    detector: options.Detector = None,
    min_face_size: options.MinFaceSize = None,
    pattern: options.Pattern = None,
    skip_bad: options.SkipBad = False,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Add subjects to a model, or more images of enrolled subjects.

    The images that the model was trained on are not needed.

    \b
      gaborpls enroll people.model newcomers
    """
    from gaborpls.cli.context import SkipBadObserver, open_context
    from gaborpls.cli.output import print_model_summary
    from gaborpls.images.listing import list_labeled_images
    from gaborpls.pipeline.inputs import ListedImages
    from gaborpls.pipeline.recognition import RecognitionPipeline
    from gaborpls.storage.store import is_store

    with open_context(SkipBadObserver(skip_bad), jobs, scheduler, detect, detector, min_face_size) as context:
        pipeline = RecognitionPipeline.load(model, context)
        if not is_store(data):
            images = ListedImages(list_labeled_images(data, pattern))
            update = pipeline.prepare_enrollment(images, images.labels)
        elif pattern is None:
            update = pipeline.prepare_store_enrollment(data)
        else:
            raise InputError(f"{data} is a store, which has its own labels. Give --pattern to embed.")
        updated_model = pipeline.update_file(model, update)
    print_model_summary(updated_model, model)
