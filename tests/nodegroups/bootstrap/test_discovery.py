from elbowroom.nodegroups.bootstrap import discovery

CERTIFICATE = b"""\
-----BEGIN CERTIFICATE-----
MIIBfzCCASWgAwIBAgIUdxIEVZEjkOrtuNt5vjuZ0zLWvoAwCgYIKoZIzj0EAwIw
FTETMBEGA1UEAwwKa3ViZXJuZXRlczAeFw0yNjEyMzAwMzE3MzBaFw0zNjEyMjcw
MzE3MzBaMBUxEzARBgNVBAMMCmt1YmVybmV0ZXMwWTATBgcqhkjOPQIBBggqhkjO
PQMBBwNCAASjZ2dmQdzdSbFR0TqaXIOT/PUHoz53Rv5vTs4TfckiILCdCzCBGLp4
LZf4heeyiNlBBJCHhCQ7DOU6/rM7pX7Do1MwUTAdBgNVHQ4EFgQU/9kAx61n+yCa
88bMJ1vpJFE2i+owHwYDVR0jBBgwFoAU/9kAx61n+yCa88bMJ1vpJFE2i+owDwYD
VR0TAQH/BAUwAwEB/zAKBggqhkjOPQQDAgNIADBFAiEAjsTLS1G9IR41yBhjPM+y
H9E+piBMAD+mc1rSTCLTaDwCIHI1NJjb+if2S2dVVUJ3yAp/Ipo3jrzD8y5QmZg2
xe3R
-----END CERTIFICATE-----
"""
# From `openssl x509 -pubkey -noout | openssl pkey -pubin -outform der | sha256sum`.
HASH = "sha256:bedba3d2230bc249a08eda383ab3c13ea466157d6e5625586a18455ce4863c28"


def test_the_hash_is_of_the_certificates_public_key():
    assert discovery.ca_hashes(CERTIFICATE) == (HASH,)


def test_each_certificate_of_a_bundle_has_a_hash():
    assert discovery.ca_hashes(CERTIFICATE + b"# a comment\n" + CERTIFICATE) == (HASH, HASH)
