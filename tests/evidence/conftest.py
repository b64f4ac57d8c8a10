import ctypes
import os
from pathlib import Path

import pytest

from tests.evidence.device import opened


@pytest.fixture
def device(driver):
    """For reference kernels: blocks run first to last, and the opcodes that run are noted."""
    cuda = driver.cuda
    cuda.standin_opcodes_of_references.restype = ctypes.c_char_p
    cuda.standin_expect_references(True)
    try:
        with opened(driver) as device:
            yield device
    finally:
        cuda.standin_expect_references(False)
    if listing := os.environ.get("OPCODES_OF_REFERENCES"):  # test_coverage.py asks for it
        Path(listing).write_bytes(cuda.standin_opcodes_of_references())
