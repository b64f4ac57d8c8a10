from pathlib import Path

import pytest

RELEASES = sorted(script.parent for script in Path(__file__).parent.glob("*/write.py"))


@pytest.fixture(scope="module", params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of one release."""
    return request.param
