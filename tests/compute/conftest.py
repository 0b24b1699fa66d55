import pytest

from chaosmltrain.activity.access import Access
from chaosmltrain.runs.current import current_run


@pytest.fixture
def compute():
    # Imported here, so that a worker that runs none of these tests does not pay for Google's library.
    from tests.support.google.compute import Compute

    with Compute() as stand_in:
        yield stand_in
        current_run().close()


@pytest.fixture
def configuration(compute):
    return {**compute.configuration, "gcp_project_id": compute.project, "gcp_zone": "us-central1-a"}


@pytest.fixture
def access(configuration):
    return Access(configuration)
