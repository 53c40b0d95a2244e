import pytest

from tests.ranks.processes import Ranks


@pytest.fixture(scope="session")
def ranks(request, tmp_path_factory):
    pytest.importorskip("torch")
    ranks = Ranks(tmp_path_factory.mktemp, request.config.option.stand_ins)
    yield ranks
    ranks.stop()
