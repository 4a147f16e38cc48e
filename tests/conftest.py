import pytest

import pijit


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    """A fault of pijit's own raises, and background errors stay with the test that caused them."""
    monkeypatch.setenv("PIJIT_STRICT", "1")
    for name in ("PIJIT_DISABLE", "PIJIT_BACKEND"):
        monkeypatch.delenv(name, raising=False)
    yield
    pijit.wait()
