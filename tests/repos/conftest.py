import pytest
from tiny_repo import mined_pack

collect_ignore = ["version-1", "version-2"]


@pytest.fixture(scope="session")
def pack_folder(tmp_path_factory):
    return mined_pack(tmp_path_factory)


@pytest.fixture(scope="session")
def python(pack_folder):
    return pack_folder.parent / "env"


@pytest.fixture(scope="session")
def pack(pack_folder):
    from sparring.server.repos.pack import Pack
    from sparring.server.repos.running.runner import Pool

    pool = Pool()
    yield Pack(str(pack_folder), pool)
    pool.close()
