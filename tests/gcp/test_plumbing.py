import base64
import json

import pytest
from google.cloud import container_v1

from chaosmltrain.activity.access import Access
from chaosmltrain.activity.messages import Missing, Problem
from chaosmltrain.activity.waiting import Deadline
from chaosmltrain.gcp.calls import OperationFailed, Progress, Refused, await_operation
from chaosmltrain.gcp.clients import base_url
from chaosmltrain.gcp.gke_access import cluster_path, gke_connection
from chaosmltrain.gcp.settings import require_endpoint
from tests.support.google.keys import service_account
from tests.support.google.server import StandIn, route

NAMED = {"gcp_project_id": "lab", "gcp_region": "us-east1", "gcp_gke_cluster_name": "train"}
PATH = "projects/lab/locations/us-east1/clusters/train"
DNS = "gke-1.us-east1.gke.goog"


class Google(StandIn):
    service = "container"
    token_seconds = 3600

    def __init__(self):
        super().__init__()
        self.cluster = container_v1.Cluster(
            name="train",
            endpoint="192.0.2.1",
            master_auth={"cluster_ca_certificate": base64.b64encode(b"the CA").decode()},
            control_plane_endpoints_config={
                "dns_endpoint_config": {"endpoint": DNS},
                "ip_endpoints_config": {"public_endpoint": "192.0.2.1", "private_endpoint": "10.0.0.2"},
            },
        )

    @route("GET", f"/v1/{PATH}", "container.clusters.get")
    def get_cluster(self, request):
        return self.cluster

    @route("POST", "/token")
    def grant(self, request):
        return {"access_token": f"token-{len(self.calls('/token'))}", "expires_in": self.token_seconds}

    def access(self, secrets=None, **more):
        return Access({**NAMED, **self.configuration, "gcp_anonymous": not secrets, **more}, secrets)


@pytest.fixture
def google():
    with Google() as stand_in:
        yield stand_in


def test_an_ip_endpoint_trusts_the_cluster_and_a_dns_one_the_system(google):
    def reached(**more):
        connection = gke_connection(google.access(**more))
        return connection.host, connection.ca_pem

    assert reached() == ("https://192.0.2.1", "the CA")
    assert reached(gcp_gke_route="private") == ("https://10.0.0.2", "the CA")
    with pytest.raises(Problem, match="no open endpoint"):
        reached(gcp_gke_route="dns")
    endpoints = google.cluster.control_plane_endpoints_config
    endpoints.dns_endpoint_config.allow_external_traffic = True
    assert reached(gcp_gke_route="dns") == (f"https://{DNS}", None)
    endpoints.ip_endpoints_config.enable_public_endpoint = False
    assert reached() == (f"https://{DNS}", None)


@pytest.mark.parametrize(("seconds", "renewed"), [(3600, False), (1, True)])
def test_a_keys_token_is_renewed_when_it_expires(google, seconds, renewed):
    google.token_seconds = seconds
    info = service_account(f"{google.url}/token")
    connection = gke_connection(google.access({"service_account_info": info}))
    assert (connection.token() != connection.token()) == renewed
    assert google.calls("clusters")[0].headers["authorization"].startswith("Bearer ")


def test_a_federation_file_is_exchanged_for_a_token(google, tmp_path):
    (tmp_path / "jwt").write_text("from-the-ci-system")
    settings = {
        "type": "external_account",
        "audience": "a-pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{google.url}/token",
        "credential_source": {"file": str(tmp_path / "jwt")},
    }
    (tmp_path / "federation.json").write_text(json.dumps(settings))
    assert gke_connection(google.access({"service_account_file": "federation.json"})).token() == "token-1"
    assert b"from-the-ci-system" in google.calls("/token")[0].body


@pytest.mark.parametrize(
    "secrets",
    [
        {"service_account_info": {"private_key": "hunter2", "client_email": "a", "token_uri": "b"}},
        {"service_account_info": "hunter2"},
        {"service_account_file": '{"private_key": "hunter2"}'},
    ],
)
def test_a_bad_key_is_never_quoted(google, secrets):
    with pytest.raises(Problem, match="service_account_") as refusal:
        gke_connection(google.access(secrets))
    assert "hunter2" not in str(refusal.value)


def test_passing_trouble_is_retried(google):
    google.fail("clusters", 429)
    google.fail(
        "clusters", 403, message="Quota exceeded for 'Queries per minute'.", reason="rateLimitExceeded"
    )
    google.lose_reply("clusters")
    assert gke_connection(google.access())
    assert len(google.calls()) == 4


def test_a_refusal_after_an_unanswered_try_leaves_the_call_in_doubt(google):
    google.fail("clusters", 503)
    google.fail("clusters", 400)
    with pytest.raises(Problem, match="HTTP 400") as failure:
        gke_connection(google.access())
    assert not isinstance(failure.value, Refused)
    assert len(google.calls()) == 2


@pytest.mark.parametrize(
    ("code", "message", "kind", "sentence"),
    [
        (403, "No.", Refused, "this needs container.clusters.get"),
        (403, "Quota 'CPUS' exceeded.", Refused, "a quota is used up"),
        (404, "No such cluster.", Missing, "check its name, project and location"),
    ],
)
def test_a_refusal_is_one_sentence(google, code, message, kind, sentence):
    google.fail("clusters", code, message=message)
    with pytest.raises(kind, match=sentence):
        gke_connection(google.access())


def test_names_are_checked_before_they_enter_a_path():
    assert cluster_path(Access()) is None
    assert cluster_path(Access({"gcp_parent": PATH})) == PATH
    with pytest.raises(Problem, match="`gcp_gke_cluster_name` must be a name"):
        cluster_path(Access({**NAMED, "gcp_gke_cluster_name": "../other"}))


def test_an_undo_refuses_another_endpoint(google):
    require_endpoint(google.access(), "container", google.url)
    with pytest.raises(Problem, match="not Google's own endpoint"):
        require_endpoint(Access(), "container", google.url)


def test_dataproc_has_regional_endpoints():
    assert base_url(Access(), "dataproc", "us-east1") == "https://us-east1-dataproc.googleapis.com"


def test_done_with_an_error_is_an_error_and_a_deadline_is_kept():
    with pytest.raises(OperationFailed, match="The resize failed: no capacity"):
        await_operation("the resize", lambda: Progress(True, "no capacity"), Deadline(60))
    with pytest.raises(Problem, match=r"the resize \(draining\)"):
        await_operation("the resize", lambda: Progress(False, detail="draining"), Deadline(0))
