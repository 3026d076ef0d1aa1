"""AdmissionReviews as the API server sends them, and what the answers hold."""

import base64
import json

from descheduler.model.pod import LANDING_GATE

GATING = [{"op": "add", "path": "/spec/schedulingGates", "value": [{"name": LANDING_GATE}]}]


def review(namespace="shop", name="", owner=None, operation="CREATE", spec=None):
    metadata = {"name": name, "ownerReferences": [owner or {"uid": "web", "controller": True}]}
    pod = {"kind": "Pod", "metadata": metadata, "spec": spec or {}}
    return json.dumps({"request": {"uid": "7", "operation": operation, "namespace": namespace, "object": pod}}).encode()


def patch_in(answer):
    response = json.loads(answer)["response"]
    assert (response["uid"], response["allowed"]) == ("7", True)
    return json.loads(base64.b64decode(response["patch"])) if "patch" in response else None
