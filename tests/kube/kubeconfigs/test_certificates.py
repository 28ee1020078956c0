import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)

from elbowroom.kube import errors
from elbowroom.kube.credentials import Credentials
from tests.kube.kubeconfigs.certificates import Certificate, encoded
from tests.kube.kubeconfigs.clients import who_am_i
from tests.kube.kubeconfigs.servers import NAME

LOOPBACK = ["127.0.0.1"]
DAMAGED = b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


def trusting(pem):
    return {"certificate-authority-data": encoded(pem)}


@pytest.mark.parametrize("trusted", ["root", "intermediate", "server"])
async def test_any_certificate_of_the_chain_may_be_the_authority(clients, server, trusted):
    """None of them has a key identifier or a key usage, which Python's strict mode demands."""
    intermediate = Certificate("intermediate", server.authority)
    own = Certificate("server", intermediate, LOOPBACK)
    server.present(own, intermediate)
    chain = {"root": server.authority, "intermediate": intermediate, "server": own}
    clients.write(trusting(chain[trusted].pem))
    await clients.agree()


async def test_another_intermediate_of_the_same_root_is_not_trusted(clients, server):
    ours, theirs = (Certificate(name, server.authority) for name in ("ours", "theirs"))
    server.present(Certificate("server", theirs, LOOPBACK), theirs, server.authority)
    clients.write(trusting(ours.pem))
    await clients.both_refuse("certificate verify failed")


async def test_an_expired_certificate_is_refused(clients, server):
    server.present(Certificate("server", server.authority, LOOPBACK, days=-1))
    clients.write()
    await clients.both_refuse("expired")


async def test_a_bundle_with_comments_and_damaged_and_expired_certificates(clients, server):
    former = Certificate("root", key=server.authority.key, days=-1)
    bundle = "# Zürich\n".encode() + DAMAGED + former.pem + server.authority.pem
    wrapped = encoded(bundle.replace(b"\n", b"\r\n"))
    clients.write({"certificate-authority-data": f"{wrapped[:64]}\n{wrapped[64:]}\n"})
    await clients.agree()


async def test_of_two_authorities_with_one_name_the_first_is_tried_unlike_in_kubectl(
    clients, server
):
    namesake = Certificate("root")
    clients.write(trusting(server.authority.pem + namesake.pem))
    await clients.agree()
    clients.write(trusting(namesake.pem + server.authority.pem))
    assert (await clients.run_kubectl()).code == 0
    with pytest.raises(errors.OutcomeUnknown, match="certificate signature failure"):
        await who_am_i(Credentials(clients.file))


async def test_rsa_keys_of_1024_bits(clients, server):
    key = rsa.generate_private_key(65537, 1024)
    authority = Certificate("old", key=key)
    server.present(Certificate("server", authority, LOOPBACK))
    clients.write(trusting(authority.pem), Certificate("ann", server.authority, [], key).as_user())
    assert (await clients.agree()).certificate == "ann"


async def test_tls_server_name(clients, server):
    server.present(Certificate("server", server.authority, [NAME]))
    clients.write()
    await clients.both_refuse("mismatch")
    clients.write({"tls-server-name": NAME})
    await clients.agree()


async def test_with_no_authority_the_systems_are_trusted(clients, server, tmp_path, monkeypatch):
    clients.write({"certificate-authority-data": None})
    await clients.both_refuse("certificate verify failed")
    (tmp_path / "system.pem").write_bytes(server.authority.pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "system.pem"))
    await clients.agree()
    clients.write(trusting(Certificate("other").pem))
    await clients.both_refuse("certificate verify failed")


async def test_insecure_skip_tls_verify(clients):
    clients.write({"certificate-authority-data": None, "insecure-skip-tls-verify": True})
    await clients.agree()


@pytest.mark.parametrize(
    ("cluster", "cause"),
    [
        (trusting(DAMAGED), "holds no PEM certificate"),
        ({"certificate-authority-data": "DATA+OMITTED!"}, "certificate-authority-data is not"),
        ({"certificate-authority-data": None, "certificate-authority": "gone"}, "gone: No such"),
    ],
)
async def test_an_unusable_authority_is_named(clients, cluster, cause):
    clients.write(cluster)
    await clients.both_refuse(cause)


async def test_a_client_certificate_with_its_chain_and_key_in_one_file(clients, server, tmp_path):
    intermediate = Certificate("intermediate", server.authority)
    ann = Certificate("ann", intermediate, [])
    (tmp_path / "ann.pem").write_bytes(ann.key_pem() + ann.pem + intermediate.pem)
    clients.write(user={"client-certificate": "ann.pem", "client-key": "ann.pem", "token": "t"})
    seen = await clients.agree()
    assert (seen.certificate, seen.authorization) == ("ann", "Bearer t")


async def test_a_client_certificate_with_blank_lines(clients, server):
    """As after its CRLF line ends were converted twice."""
    ann = Certificate("ann", server.authority, [])
    pem = encoded((ann.pem + ann.key_pem()).replace(b"\n", b"\n\n"))
    clients.write(user={"client-certificate-data": pem, "client-key-data": pem})
    assert (await clients.agree()).certificate == "ann"


async def test_an_unusable_client_key_is_named(clients, server):
    ann = Certificate("ann", server.authority, [])
    lock = BestAvailableEncryption(b"password")
    for key, cause in (
        (b"", "has no key"),
        (ann.key_pem(b"password"), "is encrypted"),
        (ann.key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, lock), "encrypted"),
        (server.authority.key_pem(), "KEY VALUES MISMATCH"),
    ):
        clients.write(user=ann.as_user() | {"client-key-data": encoded(key)})
        await clients.both_refuse(cause)
