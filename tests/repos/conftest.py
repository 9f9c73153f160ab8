import pytest
from tiny_history import mined_history
from tiny_repo import mined_pack

collect_ignore = ["version-1", "version-2", "version-3"]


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


@pytest.fixture(scope="session")
def history_folder(tmp_path_factory):
    return mined_history(tmp_path_factory)


@pytest.fixture(scope="session")
def history(history_folder):
    """Repair on that pack alone."""
    from sparring.server.games.repair.game import RepairGame

    return RepairGame.load([str(history_folder)])


@pytest.fixture(scope="session")
def problems(history):
    found = map(history.problem, history.catalog.select())
    return dict(zip(["capitals", "zones", "rounding"], found, strict=True))
