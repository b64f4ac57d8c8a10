import gc

import pytest


@pytest.fixture
def no_leaks(driver):
    gc.collect()
    before = driver.live()
    yield
    gc.collect()
    assert driver.live() == before
