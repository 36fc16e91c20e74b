"""Damaged files are read soundly or refused in plain words. FUZZ_ROUNDS=2000 makes the search a long one."""

import json
import os
import struct
import warnings
from copy import deepcopy

import numpy as np
import pytest
from dicom import builders as make
from pydicom import config
from pydicom.dataelem import DataElement

from steadybeam.adapters.api.inspect import inspect
from steadybeam.adapters.dicom import read_case
from steadybeam.core.errors import SteadybeamError

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 60))
NUMBERS = [0, -1, 1, 2, 1e-9, 1e-300, 65535, 1e9, -1e30, 1e308, float("nan"), float("inf")]
FILES = {
    "ct": make.ct(make.Z[:1])[0],
    "structures": make.structure_set(properties={"CTV": {"REL_ELEC_DENSITY": 1.1, "MEAN_EXCI_ENERGY": 70}}),
    "plan": make.plan(),
    "dose": make.dose(make.Z[:3]),
}


def elements(data):
    for element in data:
        yield data, element
        for item in element.value if element.VR == "SQ" else []:
            yield from elements(item)


def damage_bytes(path, data, random):
    content = bytearray(make.save(path, data).read_bytes())
    for place in random.integers(128, len(content) - len(data.get("PixelData", b"")), random.integers(1, 4)):
        content[place] = random.choice([0, 255, *b"\\-e9", random.integers(256)])
    path.write_bytes(content)


def damage_value(path, data, random):
    """Well-formed, with one element dropped, emptied, lengthened or given an absurd number."""
    data = deepcopy(data)
    listed = [pair for pair in elements(data) if not pair[1].keyword.startswith("SOP")]
    parent, element = listed[random.integers(len(listed))]
    values, action = list(element.value) if element.VM > 1 else [element.value], random.integers(6)
    if action == 0:
        del parent[element.tag]
    elif action == 1 or element.VR not in ("DS", "FL", "IS", "US"):
        element.clear()
    else:
        number = random.choice(NUMBERS if element.VR == "DS" else NUMBERS[:4] + NUMBERS[6:7]).item()
        values[random.integers(len(values))] = abs(int(number)) if element.VR in ("IS", "US") else number
        parent.add(DataElement(element.tag, element.VR, values * (1 + (action == 2)), validation_mode=config.IGNORE))
    make.save(path, data)


@pytest.mark.parametrize("damage", [damage_bytes, damage_value])
@pytest.mark.parametrize("kind", FILES)
def test_damage_never_ends_in_a_traceback(tmp_path, kind, damage):
    make.save_case(tmp_path, make.ct(make.Z[1:4]), *([FILES["structures"]] if kind == "ct" else []))
    refused = 0
    for seed in range(ROUNDS):
        damage(tmp_path / "damaged", FILES[kind], np.random.default_rng(seed))
        try:
            with warnings.catch_warnings(action="error"):
                facts = inspect(read_case(tmp_path) if kind in ("ct", "structures") else tmp_path / "damaged")
            json.dumps(facts, allow_nan=False)
        except SteadybeamError:
            refused += 1
        except Exception as error:
            raise AssertionError(f"seed {seed}") from error
    assert 0 < refused < ROUNDS


@pytest.mark.parametrize("undefined_lengths", [False, True])
@pytest.mark.parametrize("kind", FILES)
def test_a_file_cut_short_inside_a_value_is_refused(tmp_path, kind, undefined_lengths):
    data = deepcopy(FILES[kind])
    for _, element in elements(data):
        element.is_undefined_length = undefined_lengths and element.VR == "SQ"
    content = (path := make.save(tmp_path / "file", data)).read_bytes()
    starts = [content.index(struct.pack("<HH2s", one.tag.group, one.tag.elem, one.VR.encode())) for one in data]
    # A file that ends between two elements is a whole one, as far as DICOM can tell.
    lengths = np.setdiff1d(range(132, len(content)), np.add.outer(starts, range(12)))
    for length in np.random.default_rng(0).permutation(lengths)[:ROUNDS]:
        path.write_bytes(content[:length])
        with pytest.raises(SteadybeamError):
            inspect(path)
