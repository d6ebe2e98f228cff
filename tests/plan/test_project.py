from orchestrator.plan.sources.project import Project, from_metadata


def test_the_first_of_a_repeated_field_counts():
    first = b"Name: a\nVersion: 1\nRequires-Python: >=3.12\n"

    project = from_metadata(first + b"Name: b\nVersion: 2\nRequires-Python: >=3.9\n")

    assert project == Project(name="a", version="1", requires_python=">=3.12")
