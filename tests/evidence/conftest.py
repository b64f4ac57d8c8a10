import pytest

from tests.evidence.device import opened


@pytest.fixture
def device(driver):
    """For reference kernels: blocks run first to last, and the opcodes that run are noted."""
    driver.cuda.standin_expect_references(True)
    try:
        with opened(driver) as device:
            yield device
    finally:
        driver.cuda.standin_expect_references(False)
