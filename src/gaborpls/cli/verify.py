from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from gaborpls.cli import options


def verify(
    model: options.ModelFile,
    label: Annotated[str, Argument(metavar="LABEL", help="The claimed subject.")],
    image: Annotated[Path, Argument(metavar="IMAGE", help="A probe image. Its dominant face is used.")],
    eyes: Annotated[
        tuple[float, float, float, float] | None,
        Option(metavar="LX LY RX RY", help="The eyes, for a model that was trained with eye positions."),
    ] = None,
    detect: options.Detect = None,
    detector: options.Detector = None,
    min_face_size: options.MinFaceSize = None,
    far: options.Far = None,
) -> None:
    """Verify a claim. Exits with 0 if accepted, 1 if rejected and 2 on an error.

    \b
      gaborpls verify people.model s7 door.jpg && echo welcome
    """
    from gaborpls.cli.context import ProgressObserver, open_context
    from gaborpls.pipeline.inputs import ImageSequence
    from gaborpls.pipeline.recognition import RecognitionPipeline

    with open_context(
        ProgressObserver(), detect=detect, detector=detector, min_face_size=min_face_size
    ) as context:
        pipeline = RecognitionPipeline.load(model, context).override_rates(far=far)
        result = pipeline.verify(ImageSequence([image], None if eyes is None else [eyes]), label)
    verdict = "accepted" if result.accepted[0] else "rejected"
    print(f"{verdict}: distance {result.distances[0]:.4g}, threshold {result.threshold:.4g}")
    raise Exit(0 if result.accepted[0] else 1)
