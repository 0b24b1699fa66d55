"""Tests on a real cluster: `cluster` lasts for the session, and `space` is one test's namespace in it."""

import os
import socket
from urllib.parse import urlsplit

import pytest

from chaosmltrain.runs import current
from tests.tiers.k8s.rig.admin import Admin
from tests.tiers.k8s.rig.cluster import OwnCluster, own_cluster
from tests.tiers.k8s.rig.proxy import proxy_to
from tests.tiers.k8s.rig.space import Space, render_deploy

NAMED = os.environ.get("CHAOSMLTRAIN_TEST_KUBECONFIG")


def pytest_collection_modifyitems(config, items):
    """Only our own cluster has power switches."""
    left_out = [item for item in items if NAMED and "machines" in item.fixturenames]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="session", autouse=True)
def cluster():
    """Comes first, so that the servers and processes of all other fixtures are in the cluster's network."""
    if not NAMED:
        with own_cluster() as own:
            yield own
        return
    named = Admin(NAMED, os.environ["CHAOSMLTRAIN_TEST_IMAGE"], os.environ["CHAOSMLTRAIN_TEST_SHARED"])
    os.environ["CHAOSMLTRAIN_TEST_NETWORKS"] = socket.gethostbyname(urlsplit(named.host).hostname)
    yield named


@pytest.fixture
def machines(cluster):
    """The cluster, for a test that powers nodes off and on, or needs its fixed addresses."""
    return cluster


@pytest.fixture(scope="session")
def rendered_deploy(cluster, tmp_path_factory):
    return render_deploy(cluster, tmp_path_factory.mktemp("deploy"))


@pytest.fixture
def space(cluster, rendered_deploy, tmp_path, monkeypatch, isolated):
    """The package reaches the cluster as the shipped service account. Afterwards the nodes are put back."""
    labels = {name: node["metadata"]["labels"] for name, node in cluster.nodes().items()}
    space = Space(cluster, rendered_deploy, tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(space.kubeconfig))
    yield space
    current.current_run().close()
    space.close()
    if isinstance(cluster, OwnCluster):
        cluster.restore_nodes()
    for name, node in cluster.nodes().items():
        original = {**dict.fromkeys(node["metadata"]["labels"]), **labels[name]}
        cluster.patch_node(name, metadata={"labels": original}, spec={"unschedulable": None})


@pytest.fixture
def proxy(cluster, space):
    with proxy_to(cluster, space.token) as server:
        yield server
        # The undo takes the road that the fault took.
        current.current_run().close()
