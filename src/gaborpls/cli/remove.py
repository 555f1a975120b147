from typing import Annotated

from typer import Argument

from gaborpls.cli import options


def remove(
    model: options.ModelFile,
    labels: Annotated[list[str], Argument(metavar="LABEL", help="The subjects to remove.")],
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
) -> None:
    """Remove subjects, and all data derived from them, from a model.

    Stores and copies of the model are not changed.

    \b
      gaborpls remove people.model s7 s12
    """
    from gaborpls.cli.context import ProgressObserver, open_context
    from gaborpls.cli.output import print_model_summary
    from gaborpls.pipeline.recognition import RecognitionPipeline

    with open_context(ProgressObserver(), jobs, scheduler) as context:
        pipeline = RecognitionPipeline.load(model, context)
        updated_model = pipeline.update_file(model, pipeline.prepare_removal(labels))
    print_model_summary(updated_model, model)
