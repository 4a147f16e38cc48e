import itertools

import pytest

import pijit

_numbers = itertools.count()


@pytest.fixture(scope="session", autouse=True)
def caches(tmp_path_factory):
    """No test touches the user's compile cache, and nor does a fixture of wider scope."""
    folder = tmp_path_factory.mktemp("caches")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIJIT_CACHE_DIR", str(folder / "shared"))
        yield folder


@pytest.fixture(autouse=True)
def cache_folder(caches, monkeypatch):
    """Each test starts with an empty one, so that none depends on which ran before."""
    folder = caches / str(next(_numbers))
    monkeypatch.setenv("PIJIT_CACHE_DIR", str(folder))
    monkeypatch.delenv("PIJIT_CACHE_SIZE", raising=False)
    return folder


@pytest.fixture(autouse=True)
def strict(monkeypatch):
    """A fault of pijit's own raises, and background errors stay with the test that caused them."""
    monkeypatch.setenv("PIJIT_STRICT", "1")
    for name in ("PIJIT_DISABLE", "PIJIT_BACKEND"):
        monkeypatch.delenv(name, raising=False)
    yield
    pijit.wait()
