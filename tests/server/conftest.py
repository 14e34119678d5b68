import pytest

import unfoldr


@pytest.fixture(scope="package")
def address():
    """That of a server with its defaults."""
    with unfoldr.serve(0, device="cpu", background=True) as server:
        yield server.address
