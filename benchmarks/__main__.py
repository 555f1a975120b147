"""python -m benchmarks [PAGE or SECTION ...] runs benchmarks and rewrites the marked sections of the docs.

The section `MODULE.NAME` holds the Markdown that `report_NAME` in benchmarks/MODULE.py returns.
"""

import os
import re
import sys
from importlib import import_module
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"
SECTION_PATTERN = r"(?s)<!-- measured by (?P<name>{}) -->\n(?P<body>.*?)<!-- end -->"


def select_native_blas_kernel() -> None:
    """Set the variables that BLAS reads at load time, since a slow kernel would inflate the speedups."""
    for name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        os.environ.pop(name, None)
    from gaborpls._utils.threads import get_blas_controller

    # faiss and OpenCV bundle an older OpenBLAS, which selects a legacy kernel on a processor it does not know.
    for library in get_blas_controller().info():
        if library["internal_api"] == "openblas":
            os.environ["OPENBLAS_CORETYPE"] = library["architecture"]


def find_sections(requested_names: list[str]) -> list[tuple[Path, str]]:
    return [
        (page_path, match["name"])
        for page_path in sorted(DOCS_DIRECTORY.glob("*.md"))
        for match in re.finditer(SECTION_PATTERN.format(r"[\w.]+"), page_path.read_text("utf-8"))
        if page_path.stem in requested_names or match["name"] in requested_names
    ]


def replace_section(page_path: Path, section_name: str, body: str) -> None:
    text = page_path.read_text("utf-8")
    if match := re.search(SECTION_PATTERN.format(section_name), text):
        start, end = match.span("body")
        page_path.write_text(f"{text[:start]}{body}\n{text[end:]}", "utf-8")


def main(requested_names: list[str]) -> None:
    sections = find_sections(requested_names)
    if not sections:
        sys.exit(f"No page or section of {DOCS_DIRECTORY} is named {' or '.join(requested_names)}.")
    select_native_blas_kernel()
    for page_path, section_name in sections:
        module_name, report_name = section_name.split(".")
        module = import_module(f"benchmarks.{module_name}")
        body = getattr(module, f"report_{report_name}")()
        print(f"{section_name}\n{body}\n", flush=True)
        replace_section(page_path, section_name, body)


if __name__ == "__main__":
    main(sys.argv[1:] or ["performance"])
