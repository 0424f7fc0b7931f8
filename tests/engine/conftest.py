import pytest
from support.project import project_with_guests


@pytest.fixture
def project(new_home, tmp_path_factory):
    with project_with_guests(tmp_path_factory.mktemp("project")) as project:
        yield project
