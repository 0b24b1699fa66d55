from chaosmltrain.runs.current import current_run
from tests.support.google.dataproc_cluster import PRIMARY, SECONDARY

FIRST, LAST = "train-sw-0000", "train-sw-0001"


def assert_as_found(dataproc, policy=""):
    assert (dataproc.state, dataproc.policy) == ("RUNNING", policy)
    assert (len(dataproc.running(PRIMARY)), len(dataproc.running(SECONDARY)), dataproc.size()) == (2, 2, 2)
    assert not current_run().pending


def put(**fields):
    return lambda dataproc: vars(dataproc).update(fields)
