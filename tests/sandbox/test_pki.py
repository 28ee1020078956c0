import asyncio
import ssl

from elbowroom.sandbox import pki


async def test_a_strict_client_accepts_a_certificate(tmp_path):
    """Strict is the default from Python 3.13."""
    authority = pki.Authority(tmp_path, "ca")
    pair = authority.issue("server")
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(pair.certificate, pair.key)
    strict = ssl.create_default_context(cafile=authority.pair.certificate)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    server = await asyncio.start_server(lambda _, out: out.close(), "127.0.0.1", 0, ssl=serving)
    async with server:
        _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=strict)
        assert writer.get_extra_info("peercert")["subject"] == ((("commonName", "server"),),)
        writer.close()
