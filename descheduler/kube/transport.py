"""A connection pool that trusts and proxies as kubectl does."""

import copy
import ssl
from contextlib import suppress
from urllib.parse import unquote

import urllib3

from descheduler.errors import InputError
from descheduler.kube.library import Configuration, RESTClientObject, should_bypass_proxies
from descheduler.memfile import passing_file

_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h", "socks4", "socks4a")


def verify_as_go_does(context: ssl.SSLContext) -> None:
    """Python 3.13 refuses a CA without key identifiers, as old clusters have; 3.11, one that is not a root."""
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN


def pool_for(configuration: Configuration, certificate: bytes | None = None) -> urllib3.PoolManager:
    """`certificate`, a client certificate and its key as PEM, takes the place of the configuration's files."""
    settings = copy.copy(configuration)
    settings.keep_alive = True
    settings.connection_pool_maxsize = 64  # a watch for each kind, and the writes that run side by side
    _set_proxy(settings)
    pool = RESTClientObject(settings).pool_manager
    # The CA file is still read for each connection, so a rotated one counts. The client's certificate is loaded once,
    # since OpenSSL cannot swap it while another thread connects.
    pool.connection_pool_kw.update(ssl_context=_context(settings, certificate), cert_file=None, key_file=None)
    if not settings.verify_ssl:
        urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
    return pool


def _context(settings: Configuration, certificate: bytes | None) -> ssl.SSLContext:
    context = urllib3.util.create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if settings.verify_ssl else ssl.CERT_NONE)
    verify_as_go_does(context)
    if settings.verify_ssl and not settings.ssl_ca_cert:
        context.load_default_certs()
    elif settings.ssl_ca_cert:
        # OpenSSL's first load of a CA file corrupts memory if two threads make it at once, as two connections would.
        with suppress(OSError):  # each connection loads the file again, and reports what is wrong with it
            context.load_verify_locations(settings.ssl_ca_cert)
    try:
        if certificate:
            with passing_file(certificate) as path:
                context.load_cert_chain(path, password="")
        elif settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        raise InputError(f"the client certificate and its key cannot be used: {error.strerror}") from None
    return context


def _set_proxy(settings: Configuration) -> None:
    if not settings.proxy or should_bypass_proxies(settings.host, settings.no_proxy or ""):
        return
    written = str(settings.proxy)
    try:
        url = urllib3.util.parse_url(written if "://" in written else f"http://{written}")
    except ValueError:  # its text quotes the address, which may hold a password
        raise InputError("the proxy's address is not a URL") from None
    if url.scheme not in _PROXY_SCHEMES:
        raise InputError(f"the proxy's scheme {url.scheme} is not supported; the choices are http, https and socks5")
    if url.scheme == "socks5":
        url = url._replace(scheme="socks5h")  # Go lets the proxy resolve the name, which is often private
    elif url.auth and url.scheme in ("http", "https"):
        settings.proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(url.auth))
        url = url._replace(auth=None)
    settings.proxy = url.url
