"""Runs the examples in the README and the manual, on synthetic faces."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gaborpls.images.synthetic import paste_into_scene, synthetic_faces

PROJECT_ROOT = Path(__file__).parent.parent
DOCUMENTATION_PAGES = [PROJECT_ROOT / "README.md", *sorted((PROJECT_ROOT / "docs").glob("*.md"))]


def iter_examples(page):
    """Yield each example in `page` as a list of Python interpreter arguments."""
    for language, code in re.findall(
        r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    ):
        if language == "python":
            yield ["-c", code]
        else:
            commands = (shlex.split(line, comments=True) for line in code.splitlines())
            yield from (["-m", *arguments] for arguments in commands if arguments[:1] == ["gaborpls"])


def save_image(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, quality=95)


@pytest.fixture
def example_directory(tmp_path):
    labels = ["ana", "ben", *"cdefghijkl"]
    for index, (image, subject) in enumerate(zip(*synthetic_faces(12, 5), strict=True)):
        directory = "faces" if subject < 8 else "newcomers" if subject < 10 else "archive"
        save_image(image, tmp_path / directory / labels[subject] / f"{index}.jpg")
    probe = synthetic_faces(1, 1)[0][0]
    save_image(probe, tmp_path / "new.jpg")
    save_image(probe, tmp_path / "today" / "door.jpg")
    return tmp_path


def run_python(arguments, working_directory, **environment):
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=working_directory,
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert result.returncode == 0, f"{arguments}\n{result.stderr}"
    return result.stdout


@pytest.mark.parametrize(
    "page", [page for page in DOCUMENTATION_PAGES if any(iter_examples(page))], ids=lambda page: page.name
)
def test_examples_run_without_error(page, example_directory):
    for arguments in iter_examples(page):
        if "photos" not in arguments:
            run_python(arguments, example_directory)


def test_detection_examples_identify_subject(data, tmp_path):
    rng = np.random.default_rng(0)
    for subject in "s1", "s2":
        image = np.array(Image.open(data / "orl" / subject / "1.pgm"))
        save_image(paste_into_scene(image, rng), tmp_path / "photos" / subject / "1.jpg")
    detector = str(next((data / "yunet").glob("*.onnx")))
    commands = [
        arguments
        for page in DOCUMENTATION_PAGES
        for arguments in iter_examples(page)
        if "photos" in arguments
    ]
    outputs = [run_python(arguments, tmp_path, GABORPLS_DETECTOR=detector) for arguments in commands]
    assert "photos/s2/1.jpg,1,s2," in "".join(outputs)


@pytest.mark.parametrize("page", DOCUMENTATION_PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
