"""A real Kubernetes control plane on loopback. Only the kubelet is ours: it marks pods ready, and serves logs."""

import json
import ssl
import subprocess
import threading
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from store_servers import free_port, program

# Just what docs/ops.md says that the agency needs.
RIGHTS = {
    "get list": "deployments deployments/scale replicasets pods pods/log events nodes",
    "patch": "deployments",
    "update": "deployments/scale",
}
PACKAGES = {"etcd": "etcd", "kube-apiserver": "kubernetes-server", "kube-controller-manager": "kubernetes-server"}


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.1)
    pytest.fail("the cluster did not get there in time")


class Cluster:
    """A pod is ready unless its image says `broken`, or its app is in `failing` as it starts."""

    def __init__(self, folder):
        self.folder, self.port, self.kubectl = folder, free_port(), program("kubectl", "kubernetes-client")
        self.kubeconfig, self.logs, self.failing = folder / "kubeconfig", "", set()

    def api(self, path, body=None, method=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer admin", "Content-Type": kind}
        data = body and json.dumps(body).encode()
        request = urllib.request.Request(f"https://127.0.0.1:{self.port}{path}", data, headers, method=method)
        trust = ssl.create_default_context(cafile=self.folder / "apiserver.crt")
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
        )
        try:
            with opener.open(request, timeout=30) as reply:
                return json.load(reply) if "json" in reply.headers["Content-Type"] else reply.read()
        except urllib.error.HTTPError as error:
            error.close()
            raise

    def deployment(self, name, patch=None):
        return self.api(f"/apis/apps/v1/namespaces/shop/deployments/{name}", patch, patch and "PATCH")

    def has_observed(self, name):
        deployment = self.deployment(name)
        return deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"]

    def deploy(self, name):
        labels = {"app": name}
        pod = {"nodeName": "one", "containers": [{"name": "app", "image": "app:1"}]}
        spec = {
            "replicas": 2,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
        self.api("/apis/apps/v1/namespaces/shop/deployments", {"metadata": {"name": name}, "spec": spec})
        until(lambda: self.deployment(name)["status"].get("availableReplicas") == 2)

    def authorise(self):
        rbac, named = "/apis/rbac.authorization.k8s.io/v1", {"metadata": {"name": "agency"}}
        rules = [{"apiGroups": ["", "apps"], "verbs": v.split(), "resources": r.split()} for v, r in RIGHTS.items()]
        self.api(f"{rbac}/clusterroles", named | {"rules": rules})
        binding = {
            "roleRef": {"kind": "ClusterRole", "name": "agency"},
            "subjects": [{"kind": "User", "name": "agency"}],
        }
        self.api(f"{rbac}/clusterrolebindings", named | binding)
        review = {"spec": {"user": "agency", "resourceAttributes": {"verb": "get", "resource": "pods"}}}
        until(lambda: self.api("/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"])

    def requests(self):
        """What the agency's user has asked of the server, by its own audit log: (verb, resource, name)."""
        events = map(json.loads, (self.folder / "audit.log").read_text().splitlines())
        targets = ((event["verb"], event.get("objectRef", {})) for event in events)
        return [(verb, target.get("resource"), target.get("name")) for verb, target in targets]

    def kubelet(self, stop):
        while not stop.wait(0.1):
            with suppress(OSError):
                for pod in self.api("/api/v1/namespaces/shop/pods")["items"]:
                    if pod["status"]["phase"] == "Pending":
                        self._start(pod)

    def _start(self, pod):
        image = pod["spec"]["containers"][0]["image"]
        ready = "broken" not in image and pod["metadata"]["labels"]["app"] not in self.failing
        state = {"running": {}} if ready else {"waiting": {"reason": "CrashLoopBackOff"}}
        container = {"name": "app", "image": image, "imageID": "", "ready": ready, "restartCount": 0, "state": state}
        status = {"phase": "Running", "containerStatuses": [container]}
        status["conditions"] = [{"type": "Ready", "status": str(ready)}]
        self.api(f"/api/v1/namespaces/shop/pods/{pod['metadata']['name']}/status", {"status": status}, "PATCH")

    def log_server(self):
        cluster = self

        class Logs(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(cluster.logs.encode())

            def log_message(self, *_):
                pass

        server, tls = ThreadingHTTPServer(("127.0.0.1", 0), Logs), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self.folder / "apiserver.crt", self.folder / "apiserver.key")
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        return server

    def configure(self):
        from cryptography.hazmat.primitives import serialization as form
        from cryptography.hazmat.primitives.asymmetric import ec

        key = ec.generate_private_key(ec.SECP256R1())
        pem = key.private_bytes(form.Encoding.PEM, form.PrivateFormat.TraditionalOpenSSL, form.NoEncryption())
        (self.folder / "signing.key").write_bytes(pem)
        (self.folder / "tokens").write_text("admin,admin,1,system:masters\nagency,agency,2\n")
        rules = [{"level": "Metadata", "users": ["agency"], "omitStages": ["ResponseStarted", "ResponseComplete"]}]
        (self.folder / "audit").write_text(
            json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules})
        )
        server = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": "apiserver.crt"}
        for file, user in (("kubeconfig", "agency"), ("controllers", "admin")):
            config = {
                "current-context": "test",
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": user, "user": {"token": user}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            }
            (self.folder / file).write_text(json.dumps(config))


@contextmanager
def running(folder):
    programs = {name: program(name, package) for name, package in PACKAGES.items()}
    cluster, etcd, peer = Cluster(folder), *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
    cluster.configure()
    with ExitStack() as stack:

        def start(name, flags):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            command = [programs[name], *(f"--{flag}" for flag in flags.split())]
            process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
            stack.callback(stack.enter_context(process).kill)

        def in_thread(work, stop):
            thread = threading.Thread(target=work)
            thread.start()
            stack.callback(thread.join)
            stack.callback(stop)

        start("etcd", f"listen-client-urls={etcd} advertise-client-urls={etcd} listen-peer-urls={peer} data-dir=etcd")
        start(
            "kube-apiserver",
            f"""etcd-servers={etcd} bind-address=127.0.0.1 advertise-address=127.0.0.1 secure-port={cluster.port}
            cert-dir=. token-auth-file=tokens endpoint-reconciler-type=none service-cluster-ip-range=10.0.0.0/24
            service-account-key-file=signing.key service-account-signing-key-file=signing.key
            service-account-issuer=test authorization-mode=RBAC disable-admission-plugins=ServiceAccount
            audit-policy-file=audit audit-log-path=audit.log""",
        )
        until(lambda: cluster.api("/readyz"))  # the controller manager would wait only ten seconds for this
        cluster.api("/api/v1/namespaces", {"metadata": {"name": "shop"}})
        start(
            "kube-controller-manager",
            "kubeconfig=controllers controllers=deployment,replicaset leader-elect=false secure-port=0",
        )
        cluster.authorise()
        logs, stop = stack.enter_context(cluster.log_server()), threading.Event()
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": logs.server_port}}
        cluster.api("/api/v1/nodes", {"metadata": {"name": "one"}, "status": status})
        in_thread(logs.serve_forever, logs.shutdown)
        in_thread(lambda: cluster.kubelet(stop), stop.set)
        yield cluster
