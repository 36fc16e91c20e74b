from itertools import count

import pytest
from dicom.builders import ct, save_case, structure_set

from steadybeam.adapters.dicom import read_case


@pytest.fixture
def read(tmp_path):
    """Saves images and other files in a new folder and reads it; by default a plain CT and structure set."""
    folders = count()

    def saved_and_read(images=None, *others):
        return read_case(save_case(tmp_path / f"case{next(folders)}", images or ct(), *(others or [structure_set()])))

    return saved_and_read
