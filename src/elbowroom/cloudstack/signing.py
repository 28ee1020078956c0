"""Signs a request to CloudStack's API."""

import base64
import hmac
from collections.abc import Mapping
from urllib.parse import quote

EXPIRES_FORMAT = "%Y-%m-%dT%H:%M:%S%z"


def signature(parameters: Mapping[str, str], secret: str) -> str:
    text = "&".join(f"{name}={_encoded(parameters[name])}" for name in sorted(parameters))
    return base64.b64encode(hmac.digest(secret.encode(), text.lower().encode(), "sha1")).decode()


def _encoded(value: str) -> str:
    """Encode as Java's URLEncoder does, but with %20 for a space."""
    return quote(value, safe="*").replace("~", "%7E")
