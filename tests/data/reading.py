import numpy as np

from edgenas.data.inputs import read_inputs


def describe_inferences(data):
    return "\n".join(f"{note.what}: {note.value}" for note in data.inferences)


def predicted(sources, model_spec):
    batches = list(read_inputs(sources, model_spec))
    return [name for names, _ in batches for name in names], np.concatenate([inputs for _, inputs in batches])


def assert_prediction_matches_test(source, data):
    _, inputs = predicted([source], data.dataset.model_spec)
    assert (inputs.dtype, inputs.shape) == (data.test.inputs.dtype, data.test.inputs.shape)
    assert inputs.tobytes() == data.test.inputs.tobytes()


def sides(data):
    """For each fold, the inputs that train, validate and test."""
    inputs = data.dataset.rows.inputs
    return [(inputs[train], inputs[validation], data.test.inputs) for train, validation in data.dataset.folds]


def assert_disjoint(data, contents):
    """`contents` lists what one side's inputs hold. No two sides may share any of it."""
    for fold in sides(data):
        sets = [set(contents(inputs)) for inputs in fold]
        assert all(sets)
        assert sum(map(len, sets)) == len(set.union(*sets))
