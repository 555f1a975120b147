"""The Lausanne protocol for XM2VTS (Luettin and Maître 1998), with the subjects as Idiap records them."""

import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np

from gaborpls.errors import InputError
from gaborpls.evaluation.protocols import EVALUATION_SET, TEST_SET, VerificationSplit
from gaborpls.images.listing import ImageEntry

CLIENT_COUNT = 200  # every subject who is not an impostor
# fmt: off
EVALUATION_IMPOSTORS = (
    0, 2, 7, 46, 57, 62, 83, 93, 104, 120, 143, 157, 158, 177, 187, 189, 203, 212, 215, 242, 276, 284, 301,
    314, 331,
)
TEST_IMPOSTORS = (
    1, 8, 10, 11, 23, 28, 31, 39, 43, 44, 48, 59, 67, 70, 81, 86, 87, 88, 95, 96, 98, 107, 109, 111, 114,
    119, 127, 128, 130, 131, 134, 142, 147, 149, 153, 155, 160, 161, 170, 171, 172, 174, 175, 176, 185, 190,
    199, 200, 201, 202, 225, 226, 234, 241, 250, 263, 271, 272, 280, 283, 286, 300, 313, 315, 317, 318, 323,
    335, 341, 367,
)
# fmt: on
# Subset index of each of a client's images, by session and then by shot: training (0), evaluation (1) or test (2).
ROLES = {"lp1": (0, 1, 0, 1, 0, 1, 2, 2), "lp2": (0, 0, 0, 0, 1, 1, 2, 2)}
IMAGES_PER_SUBJECT = 8  # four sessions of two shots

_FILE_STEM_PATTERN = re.compile(r"(\d{1,3})_([1-4])_([12])")


def apply_lausanne_protocol(
    entries: Iterable[ImageEntry], configuration: str
) -> tuple[list[ImageEntry], VerificationSplit]:
    """Select the protocol's images by file name, such as 342_2_1.ppm, label them by subject, and split them."""
    entries_by_key = _index_entries(entries)
    impostors = {*EVALUATION_IMPOSTORS, *TEST_IMPOSTORS}
    clients = {subject for subject, _ in entries_by_key} - impostors
    if len(clients) != CLIENT_COUNT:
        raise InputError(
            f"The Lausanne protocol requires {CLIENT_COUNT} clients, but {len(clients)} were found. "
            "Pass the XM2VTS frontal images, named like 342_2_1.ppm."
        )
    keys = list(product(sorted(clients | impostors), range(IMAGES_PER_SUBJECT)))
    for subject, image_index in keys:
        if (subject, image_index) not in entries_by_key:
            session_index, shot_index = divmod(image_index, 2)
            raise InputError(f"Image {subject:03}_{session_index + 1}_{shot_index + 1} is missing. Add it.")

    subjects, image_indices = np.array(keys).T
    subset_indices = np.array(ROLES[configuration])[image_indices]
    subset_indices[np.isin(subjects, EVALUATION_IMPOSTORS)] = EVALUATION_SET
    subset_indices[np.isin(subjects, TEST_IMPOSTORS)] = TEST_SET
    return [entries_by_key[key] for key in keys], VerificationSplit.from_subset_indices(subset_indices)


def _index_entries(entries: Iterable[ImageEntry]) -> dict[tuple[int, int], ImageEntry]:
    """Map (subject, image index) to the labeled entry, for each file with an XM2VTS name."""
    entries_by_key: dict[tuple[int, int], ImageEntry] = {}
    for entry in entries:
        if match := _FILE_STEM_PATTERN.fullmatch(Path(entry.path).stem):
            subject, session, shot = map(int, match.groups())
            image_index = 2 * (session - 1) + (shot - 1)
            key = (subject, image_index)
            if key in entries_by_key:
                raise InputError(f"{entries_by_key[key].path} and {entry.path} are the same shot. Keep one.")
            entries_by_key[key] = entry._replace(label=f"{subject:03}")
    return entries_by_key
