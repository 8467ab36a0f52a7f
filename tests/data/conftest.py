import pytest

from edgenas.config import validate_values
from edgenas.data.loading import load
from edgenas.data.options import DataOptions


@pytest.fixture
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def loaded(cache):
    return lambda source, **options: load(source, validate_values(DataOptions, options), cache)
