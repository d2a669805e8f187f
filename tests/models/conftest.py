import pytest

from tests.support.made_up_tasks import frame_store, two_bit_store


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EMOFEAT_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    return two_bit_store(tmp_path_factory.mktemp("two-bits")).store.root


@pytest.fixture(scope="session")
def frames(tmp_path_factory):
    return frame_store(tmp_path_factory.mktemp("frames")).store.root
