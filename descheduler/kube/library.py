"""The parts of the `kubernetes` package that the program uses: credentials, and the connection pool.

Importing any part of that package imports its typed client, its WebSocket client and its OAuth client too. That takes
a sixth of a second, and 20 MB. So this module imports a copy of its own without them. Whoever imports `kubernetes`
afterwards, such as a plugin, gets the whole package.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec, module_from_spec

from descheduler.imports import empty_module, standing_in

_BARE_PACKAGES = ("kubernetes", "kubernetes.utils")  # each one's __init__ imports all of its modules
# What the kubeconfig loader imports in order to renew an OIDC token, which oidc.py does in its place.
_UNUSED = (
    empty_module("kubernetes.client.api_client", "ApiClient"),
    empty_module("oauthlib"),
    empty_module("oauthlib.oauth2"),
    empty_module("requests_oauthlib", "OAuth2Session"),
)


@contextmanager
def _without_unused_parts() -> Iterator[None]:
    if "kubernetes" in sys.modules:
        yield
        return
    try:
        for name in _BARE_PACKAGES:
            if spec := find_spec(name):
                sys.modules[name] = module_from_spec(spec)
        with standing_in({module.__name__: module for module in _UNUSED}):
            yield
    finally:
        for name in list(sys.modules):
            if name.partition(".")[0] == "kubernetes":
                del sys.modules[name]


with _without_unused_parts():
    from kubernetes.client import Configuration
    from kubernetes.client.rest import RESTClientObject, should_bypass_proxies
    from kubernetes.config import ConfigException, incluster_config, kube_config

__all__ = [
    "ConfigException",
    "Configuration",
    "RESTClientObject",
    "incluster_config",
    "kube_config",
    "should_bypass_proxies",
]
