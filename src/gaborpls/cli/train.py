from pathlib import Path
from typing import Annotated

from typer import Option

from gaborpls.cli import options
from gaborpls.cli.terminal import print_diagnostic


def train(
    data: options.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    preset: options.Preset = "default",
    detect: options.Detect = None,
    detector: options.Detector = None,
    min_face_size: options.MinFaceSize = None,
    pattern: options.Pattern = None,
    skip_bad: options.SkipBad = False,
    method: options.Method = None,
    features: options.Features = None,
    size: options.Size = None,
    illumination: options.Illumination = None,
    kernel: options.KernelName = None,
    components: options.Components = None,
    metric: options.Metric = None,
    false_alarm: options.FalseAlarm = None,
    far: options.Far = None,
    memory: Annotated[
        float | None, Option(metavar="GB", help="The memory budget of a fit: 4 unless changed.")
    ] = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Train a model on the subjects in DATA.

    Faces are detected if the images are photographs and not face crops, unless a manifest gives the eyes.

    \b
      gaborpls train faces -o people.model
      gaborpls train photos -o people.model --detect
    """
    from gaborpls.cli.context import SkipBadObserver, open_context
    from gaborpls.cli.output import print_model_summary
    from gaborpls.images.listing import list_labeled_images
    from gaborpls.model.config import OperatingPoint, build_config
    from gaborpls.pipeline.inputs import ListedImages
    from gaborpls.pipeline.recognition import RecognitionPipeline
    from gaborpls.storage.tensors import check_model_path

    config = build_config(
        preset,
        method,
        features,
        size=size,
        illumination=illumination,
        kernel=kernel,
        n_components=components,
        metric=metric,
        memory=memory,
    )
    operating_point = OperatingPoint().override_rates(false_alarm, far)
    check_model_path(output)
    images = ListedImages(list_labeled_images(data, pattern))
    with open_context(SkipBadObserver(skip_bad), jobs, scheduler, detect, detector, min_face_size) as context:
        pipeline = RecognitionPipeline.train(config, images, images.labels, operating_point, context)
        pipeline.save(output)
    if detect is None and pipeline.model.alignment == "detect":
        print_diagnostic("The images are photographs, so faces were detected. For crops, give --no-detect.")
    print_model_summary(pipeline.model, output)
