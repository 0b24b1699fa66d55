"""Real chaosk8s and our client in one `chaos run`, against API servers on loopback."""

import json
import os
import ssl
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.experiments import CONTROL
from tests.support.google.compute import Compute
from tests.support.google.gke import Gke
from tests.support.google.keys import service_account

pytestmark = pytest.mark.slow

NODE = {
    "metadata": {"name": "node-1", "uid": "1"},
    "spec": {},
    "status": {"conditions": [{"type": "Ready", "status": "True"}]},
}


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.paths.append(path)
        items = [NODE] if path.endswith("/nodes") else []
        body = json.dumps({"metadata": {"uid": self.server.uid}, "items": items}).encode()
        self.send_response(200 if self.server.uid else 401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def self_signed():
    """Writes `ca.pem`, and returns the settings of a server that shows it."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=cluster")
    now, day, pem = datetime.now(UTC), timedelta(days=1), serialization.Encoding.PEM
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    Path("ca.pem").write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(pem))
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    Path("key.pem").write_bytes(key.private_bytes(pem, *plain))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("ca.pem", "key.pem")
    return context


@pytest.fixture
def cluster():
    servers = []

    def start(uid, tls=None):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
        server.uid, server.paths, server.url = uid, [], f"http://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def kubeconfig(**servers):
    """The first context is the current one."""
    content = {
        "current-context": next(iter(servers)),
        "clusters": [{"name": name, "cluster": {"server": each.url}} for name, each in servers.items()],
        "contexts": [{"name": name, "context": {"cluster": name, "user": "me"}} for name in servers],
        "users": [{"name": "me", "user": {"token": "t"}}],
    }
    path = Path("-".join(servers)).absolute()
    path.write_text(json.dumps(content))
    return str(path)


def probe(module, func, secrets=("kubernetes",), **arguments):
    provider = {"type": "python", "module": module, "func": func, "arguments": arguments}
    return {"type": "probe", "name": func, "provider": {**provider, "secrets": list(secrets)}}


OURS = probe("chaosmltrain.k8s.probes", "nodes_ready")
THEIRS = probe("chaosk8s.pod.probes", "count_pods", label_selector="a=b")
NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"


def experiment(method, **secrets):
    return {
        "title": "Two extensions",
        "description": "Ours is the baseline.",
        "secrets": {"kubernetes": {f"KUBERNETES_{key}": value for key, value in secrets.items()}},
        "steady-state-hypothesis": {"title": "Ready", "probes": [{**OURS, "tolerance": ["pass"]}]},
        "method": method,
    }


def test_a_host_beats_a_kubeconfig_unless_chaosk8s_would_go_there(chaos, cluster):
    named, default = cluster("a"), cluster("b")
    chaos.env["KUBECONFIG"] = kubeconfig(default=default)

    assert chaos.run(experiment([], HOST=named.url)).output("nodes_ready")["status"] == "pass"
    assert NODES in named.paths and not default.paths

    mixed = chaos.run(experiment([THEIRS], HOST=named.url))
    assert f"{named.url} (KUBERNETES_HOST)" in mixed.console
    assert f"would reach another cluster, {default.url}" in mixed.console
    assert PODS not in default.paths + named.paths


@pytest.mark.parametrize("route", ["HOST", "CONTEXT"])
def test_both_reach_the_cluster_that_the_secrets_name(chaos, cluster, route):
    named, default = cluster("a"), cluster("b")
    if route == "CONTEXT":
        chaos.env["KUBECONFIG"] = kubeconfig(default=default, gpu=named)

    run = chaos.run(experiment([THEIRS], **{route: named.url if route == "HOST" else "gpu"}))

    assert run.code == 0 and named.paths == [NODES, PODS, NODES] and not default.paths, run


def test_two_addresses_of_one_cluster_are_accepted(chaos, cluster):
    named, default = cluster("a"), cluster("a")
    chaos.env["KUBECONFIG"] = kubeconfig(default=default)

    run = chaos.run(experiment([THEIRS], HOST=named.url))

    assert run.code == 0 and NODES in named.paths and PODS in default.paths, run


def test_a_cluster_that_cannot_be_identified_is_not_taken_for_ours(chaos, cluster):
    named, closed = cluster("a"), cluster(None)
    chaos.env["KUBECONFIG"] = kubeconfig(default=closed)

    run = chaos.run(experiment([THEIRS], HOST=named.url))

    assert f"may not. {closed.url} did not accept the credentials" in run.console
    assert PODS not in closed.paths


@pytest.mark.parametrize(
    ("uid", "trusted", "refusal"),
    [("a", True, None), ("b", True, "would reach another cluster"), ("a", False, "is not trusted")],
)
def test_a_gke_name_is_compared_with_the_host_over_verified_tls(chaos, cluster, uid, trusted, refusal):
    tls = self_signed()
    named, host = cluster("a", tls), cluster(uid, tls)
    content = experiment([THEIRS], HOST=host.url, **({"CA_CERT_FILE": "ca.pem"} if trusted else {}))
    address, ca_pem = named.url.removeprefix("https://"), Path("ca.pem").read_text()
    with Compute() as compute, Gke(compute, "us-east1", "train", address, ca_pem, "token") as gke:
        chaos.env["CHAOSMLTRAIN_GCP_CONTAINER_ENDPOINT"] = gke.url
        content["secrets"]["kubernetes"]["service_account_info"] = service_account(f"{gke.url}/token")
        place = {"gcp_project_id": compute.project, "gcp_region": "us-east1", "gcp_gke_cluster_name": "train"}
        run = chaos.run(content | {"configuration": place})

    assert (NODES in named.paths, PODS in host.paths) == (not refusal, not refusal), run
    assert (refusal or "status: completed") in run.console
    assert bool(host.paths) == trusted


def test_several_kubeconfigs_leave_chaosk8s_without_a_cluster(chaos, cluster):
    first, second = cluster("a"), cluster("b")
    chaos.env["KUBECONFIG"] = os.pathsep.join([kubeconfig(first=first), kubeconfig(second=second)])
    program = "import chaosk8s.pod.probes, chaosmltrain.k8s.probes as ours; ours.nodes_ready()"

    ended = subprocess.run([sys.executable, "-c", program], env=os.environ | chaos.env, capture_output=True)

    assert b"They have no cluster" in ended.stderr and b"KUBECONFIG as one file" in ended.stderr
    assert not first.paths + second.paths


def test_the_control_sees_that_chaosk8s_lacks_our_secrets(chaos, cluster):
    named, default = cluster("a"), cluster("b")
    chaos.env["KUBECONFIG"] = kubeconfig(default=default, gpu=named)
    controls = {"controls": [CONTROL]}
    without = probe("chaosk8s.pod.probes", "count_pods", secrets=(), label_selector="a=b")

    refused = chaos.run(experiment([without], CONTEXT="gpu") | controls)

    assert refused.code == 1 and f"another cluster, {default.url}" in refused.console
    assert not {NODES, PODS} & {*named.paths, *default.paths}
    chaos.run(experiment([THEIRS], CONTEXT="gpu") | controls)
    assert {NODES, PODS} <= set(named.paths)


def test_asking_chaosk8s_leaves_the_clients_shared_settings_alone(cluster):
    program = (
        "import chaosk8s.pod.probes, chaosmltrain.k8s.probes as ours\n"
        "from kubernetes.client import Configuration\n"
        "Configuration.set_default(Configuration(host='https://mine'))\n"
        "before = dict(vars(Configuration))\n"
        "assert ours.nodes_ready()['status'] == 'pass'\n"
        "assert dict(vars(Configuration)) == before\n"
    )
    env = os.environ | {"KUBECONFIG": kubeconfig(default=cluster("a"))}

    ended = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)

    assert ended.returncode == 0, ended.stderr
