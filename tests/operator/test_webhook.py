import asyncio
import ssl

import pytest
from aiohttp import web

from elbowroom.kube import endpoints
from elbowroom.kube.errors import BadInput
from elbowroom.operator import tls
from elbowroom.sandbox import pki
from elbowroom.sandbox.processes import free_port


async def test_a_renewed_certificate_is_served_without_a_restart(tmp_path):
    authority, port = pki.Authority(tmp_path, "ca"), free_port()
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trust.load_verify_locations(authority.pair.certificate)

    async def serial_number():
        _, writer = await asyncio.open_connection("127.0.0.1", port, ssl=trust)
        writer.close()
        return writer.get_extra_info("peercert")["serialNumber"]

    with pytest.raises(BadInput, match=r"tls\.crt"):
        tls.ReloadingTlsContext(tmp_path).listening()
    pair = authority.issue("tls")
    async with endpoints.serving(
        web.Application(), "127.0.0.1", port, tls.ReloadingTlsContext(tmp_path).listening()
    ):
        first = await serial_number()
        authority.issue("tls")
        second = await serial_number()
        pair.certificate.write_text("half written")
        assert first != second == await serial_number()
