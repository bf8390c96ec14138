import pytest

from tests.service.harness import PostgresCluster, ServiceProcess

DATABASE_TYPES = ["sqlite", "postgresql"]


@pytest.fixture(scope="session")
def cluster():
    if not PostgresCluster.find_binary_directory():
        pytest.skip("PostgreSQL is not installed, so the service is tested only on SQLite")
    with PostgresCluster() as cluster:
        yield cluster


def create_database_url(request, directory):
    return (
        str(directory / "bandits.db")
        if request.param == "sqlite"
        else request.getfixturevalue("cluster").create_database()
    )


@pytest.fixture(params=DATABASE_TYPES)
def database_url(request, tmp_path):
    """An empty database."""
    return create_database_url(request, tmp_path)


@pytest.fixture(scope="session", params=DATABASE_TYPES)
def service(request, tmp_path_factory):
    """A service shared by all tests. Each test creates its own bandits."""
    directory = tmp_path_factory.mktemp("service")
    with ServiceProcess(create_database_url(request, directory), directory) as service:
        yield service
        assert not [line for line in service.read_log_events() if line["level"] != "info"]


@pytest.fixture(scope="session")
def sqlite_service(tmp_path_factory):
    """Like `service`, for tests that do not depend on the database type."""
    directory = tmp_path_factory.mktemp("service")
    with ServiceProcess(directory / "bandits.db", directory) as service:
        yield service
        assert not [line for line in service.read_log_events() if line["level"] != "info"]
