"""A few of the trials that benchmarks/faults.py runs at full size."""

import pytest

from tests.support.apply_faults import Trial
from tests.support.set_faults import MoveRig, SetRig


@pytest.mark.parametrize(
    ("fault", "shape"),
    [
        ("SIGTERM to every process", "first round"),
        ("SIGHUP to every process", "first round"),
        pytest.param("kl killed", "second round", marks=pytest.mark.exhaustive),
        pytest.param("server killed", "first round", marks=pytest.mark.exhaustive),
    ],
)
def test_a_fault_in_a_set_loses_no_object_and_a_second_run_finishes(tmp_path, fault, shape):
    with SetRig(tmp_path, postgres=False) as rig:
        assert rig.run(Trial(fault, shape))["objects built"] >= 4


@pytest.mark.parametrize(("postgres", "fault"), [(False, "server killed"), (True, "database crashed")])
def test_a_fault_during_moves_leaves_each_object_in_one_state(tmp_path, postgres, fault):
    with MoveRig(tmp_path, postgres=postgres) as rig:
        assert rig.run(Trial(fault, "moves", delay=0.02, duration=0.3))["moves with no answer"] >= 1
