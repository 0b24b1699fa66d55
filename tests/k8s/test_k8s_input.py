"""Bad arguments and bad connection settings, which need no cluster."""

import socket

import pytest
from chaoslib.exceptions import ActivityFailed

from chaosmltrain.activity.arguments import checked
from chaosmltrain.k8s.actions import drain_nodes, partition_workers, stress_nodes
from chaosmltrain.k8s.client.names import Selector
from chaosmltrain.k8s.probes import nodes_ready

SECRET = "s3cr3t"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"workload": "trainer"}, "`workload` must be KIND/NAME"),
        ({"workload": "job/../../secrets"}, "`workload` must be KIND/NAME"),
        ({"workload": "job/a,app!=b"}, "`workload` must be KIND/NAME"),
        ({"ns": "a/b"}, "`ns` must be a name"),
        ({"ns": ""}, "`ns` must be a name"),
        ({"label_selector": " "}, "`label_selector` must be a label selector"),
        ({"label_selector": "app=a&limit=1"}, "`label_selector` must be a label selector"),
        ({"node_selector": ","}, "`node_selector` must be a label selector"),
        ({"role": "a,b"}, "`role` must be a name"),
        ({"percent": 0}, "`percent` must be"),
        ({"workload": "${job}"}, r"still holds \$\{job\}"),
        ({"workload": "job/trainer"}, "No Kubernetes cluster is named"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ActivityFailed, match=message):
        drain_nodes(**arguments)


@pytest.mark.parametrize("selector", ["a", "!a", "a=", "a.io/b == c, d != e", "a in (b, c),d notin (e)"])
def test_kubectls_selectors_are_accepted(selector):
    assert checked("selector", Selector, selector) == selector


def test_a_configuration_value_may_use_others():
    configuration = {"workload": "job/${name}", "name": "Bad Name", "other": "job/${unknown}"}
    with pytest.raises(ActivityFailed, match="not 'job/Bad Name'"):
        drain_nodes(workload=configuration["workload"], configuration=configuration)
    with pytest.raises(ActivityFailed, match=r"still holds \$\{unknown\}"):
        drain_nodes(workload=configuration["other"], configuration=configuration)


@pytest.fixture
def closed_port():
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{taken.getsockname()[1]}"


@pytest.mark.parametrize(
    ("secrets", "message"),
    [
        ({"HOST": "ADDRESS", "API_KEY": SECRET}, r"Cannot reach https://127.0.0.1:\d+ \(KUBERNETES_HOST\)"),
        ({"HOST": f"https://me:{SECRET}@ADDRESS"}, "with no credentials in it"),
        ({"HOST": "ADDRESS", "API_KEY": f"{SECRET}\nmore"}, "characters that no token has"),
        ({"HOST": "ADDRESS", "CA_CERT_FILE": "missing.pem"}, "Cannot load the cluster's CA"),
        ({"HOST": "ADDRESS", "VERIFY_SSL": "maybe"}, "`KUBERNETES_VERIFY_SSL` must be true or false"),
        ({"CONTEXT": "gpu"}, "there is no kubeconfig at /nonexistent"),
    ],
)
def test_bad_connection_settings_are_named_and_secrets_are_not(closed_port, secrets, message):
    with pytest.raises(ActivityFailed, match=message) as refusal:
        nodes_ready(
            secrets={f"KUBERNETES_{k}": v.replace("ADDRESS", closed_port) for k, v in secrets.items()}
        )
    assert SECRET not in str(refusal.value)


def test_a_damaged_kubeconfig_is_not_quoted(tmp_path, monkeypatch):
    (tmp_path / "config").write_text(f"users:\n- user: {{token: {SECRET}: [\n")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    with pytest.raises(ActivityFailed, match="Cannot load") as refusal:
        nodes_ready()
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(
    ("fault", "arguments", "message"),
    [
        (partition_workers, {"addresses": "10.0.0.1; true"}, "`addresses` must be IP addresses"),
        (partition_workers, {"addresses": ["fe80::1%a b"]}, "`addresses` must be IP addresses"),
        (partition_workers, {"addresses": "10.0.0.1/8"}, "no host bits"),
        (partition_workers, {"addresses": []}, "`addresses` must be IP addresses"),
        (partition_workers, {"duration": None}, "`duration` must be a duration"),
        (partition_workers, {"image": "two words"}, "`image` must be an image"),
        (stress_nodes, {"duration": "1s"}, "`duration` must be 5 s or more"),
        (stress_nodes, {"resource": "gpu"}, "`resource` must be one of"),
        (stress_nodes, {"size_mib": 10}, "`size_mib` is for"),
        (stress_nodes, {"cores": 1, "cpu_request": 2}, "cannot be more than `cores`"),
    ],
)
def test_bad_arguments_of_partitions_and_contention(fault, arguments, message):
    with pytest.raises(ActivityFailed, match=message):
        fault("job/trainer", **arguments)
