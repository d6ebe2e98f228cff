from orchestrator.model.job import AxisValue


def test_values_share_their_set_of_given_fields_and_a_change_leaves_it_alone():
    one, other = (AxisValue(name="blas", value=value) for value in ("mkl", "openblas"))

    changed = one.replace(label=False)

    assert one.model_fields_set is other.model_fields_set
    assert one.model_fields_set == {"name", "value"}
    assert changed.model_fields_set == {"name", "value", "label"}
