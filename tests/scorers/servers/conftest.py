import pytest
from llama_server import LlamaServer
from served_judge import EXACT, write_bundle


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return write_bundle(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def other_bundle(bundle, tmp_path_factory):
    return write_bundle(tmp_path_factory.mktemp("other"), nudge=0.01)


@pytest.fixture(scope="module")
def server(bundle):
    with LlamaServer(bundle, *EXACT) as started:
        yield started


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("RMTUI_SERVER_PATIENCE", "2")


@pytest.fixture
def recipe(tmp_path):
    def write(text):
        (tmp_path / "own.toml").write_text(text)
        return str(tmp_path / "own.toml")

    return write


@pytest.fixture
def scores(sql):
    query = "SELECT score FROM scores WHERE run = '{}' ORDER BY row, position"
    return lambda run: [row["score"] for row in sql(query.format(run))]


@pytest.fixture
def outcomes(sql):
    query = "SELECT status, detail FROM outcomes WHERE run = '{}' ORDER BY row"
    return lambda run: [(row["status"], row["detail"]) for row in sql(query.format(run))]
