import pytest

from tests.support.nights import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def pair(project):
    """`app` needs `core`, and each has the variants cpu and xpu."""
    project.add("core", variants=["cpu", "xpu"])
    project.add("app", variants=["cpu", "xpu"], needs=["core"], dependencies=["core>=9"])
    return project
