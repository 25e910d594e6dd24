"""Which servers the client trusts with its token."""

import ssl
import subprocess

import pytest
import trustme

from airflow_provider_stallhorn import transport
from tests.client.recorder import Recorder


@pytest.fixture
def post_with(tmp_path, monkeypatch):
    """Posts to a server whose authority is in the named files, of a system with a bundle inside its folder."""

    def post(*files, host="127.0.0.1", bundle="certs/bundle"):
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(host).configure_cert(context)
        (tmp_path / "certs").mkdir()
        trustme.CA().cert_pem.write_to_path(tmp_path / bundle)
        for name in files:
            authority.cert_pem.write_to_path(tmp_path / name, append=True)
        subprocess.run(["openssl", "rehash", tmp_path / "certs"], check=True)
        monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path / "certs"))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / bundle))
        transport._opener.cache_clear()
        with Recorder(tls=context) as router:
            return transport.post(router.url, "token", b"[]", 30), router.requests

    yield post
    transport._opener.cache_clear()


@pytest.mark.parametrize("bundle", ["certs/bundle", "private-bundle"])
@pytest.mark.parametrize("is_in_bundle", [True, False])
def test_an_authority_in_either_the_bundle_or_the_folder_is_trusted(post_with, bundle, is_in_bundle):
    answer, requests = post_with(bundle if is_in_bundle else "certs/authority.pem", bundle=bundle)
    assert (answer.status, len(requests)) == (202, 1)


@pytest.mark.parametrize(("files", "host"), [((), "127.0.0.1"), (("certs/authority.pem",), "other.example.com")])
def test_an_unknown_authority_or_another_hosts_certificate_gets_no_token(post_with, files, host):
    answer, requests = post_with(*files, host=host)
    assert (answer.status, requests) == (None, [])
    assert "certificate verify failed" in answer.text
