"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_DATA_HELP = (
    "A directory with one subdirectory per subject, or a CSV manifest: "
    "path,label[,left_x,left_y,right_x,right_y]."
)

Data = Annotated[Path, Argument(metavar="DATA", help=_DATA_HELP)]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model file, from train.")]
Pattern = Annotated[
    str | None,
    Option(metavar="REGEX", help=r"Take each label from the file name: '^([^.]+)\.' for subject01.happy."),
]
SkipBad = Annotated[
    bool, Option("--skip-bad", "--skip", help="Report the images that cannot be used, and continue.")
]
Detect = Annotated[
    bool | None,
    Option(
        "--detect/--no-detect",
        help="Detect the faces in photographs, or use whole images as crops. "
        "By default the training images decide. Detection needs the detect extra.",
    ),
]
MinFaceSize = Annotated[
    int | None,
    Option(
        metavar="PIXELS",
        help="The smallest face to detect, by the longer side of its box. "
        "By default 1/80 of the image's longer side, and at least 24.",
    ),
]
Detector = Annotated[
    Path | None,
    Option(metavar="PATH", help="YuNet's ONNX file. By default GABORPLS_DETECTOR, or a download."),
]
Jobs = Annotated[
    int | None, Option("--jobs", "-j", metavar="N", help="Threads. By default, one for each core.")
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on this Dask cluster, whose workers must see the same files."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, with rates from 0 to 1.")]
Seed = Annotated[int, Option(min=0, metavar="N", help="Seeds the random splits.")]

Preset = Annotated[str, Option(metavar="NAME", help="default, or paper for the method as published.")]
Method = Annotated[str | None, Option(metavar="NAME", help="pca, lda, kpca, gda, pcr, pls, kpcr or kpls.")]
Features = Annotated[str | None, Option(metavar="NAME", help="gabor or pixels.")]
Size = Annotated[
    int | None,
    Option(metavar="N", help="The crop's side in pixels. The paper uses 64 for ORL, 128 for XM2VTS."),
]
Illumination = Annotated[
    str | None, Option(metavar="NAME", help="none, histogram, tan-triggs or local-contrast.")
]
KernelName = Annotated[str | None, Option(metavar="NAME", help="linear, poly, rbf or fppm.")]
Components = Annotated[
    int | None, Option(min=1, metavar="N", help="The number of components. Automatic by default.")
]
Metric = Annotated[str | None, Option(metavar="NAME", help="cosine, l1, l2 or whitened_cosine.")]

FalseAlarm = Annotated[
    float | None,
    Option(
        metavar="RATE",
        help="Target FPIR, the fraction of non-mated probes reported as known: 0.01 unless changed.",
    ),
]
Far = Annotated[
    float | None,
    Option(
        metavar="RATE", help="Target FAR, the fraction of impostor claims accepted: 0.001 unless changed."
    ),
]
