"""CIDR blocks as plain integers."""

import ipaddress
import re
import socket
from collections.abc import Iterable, Sequence
from typing import NamedTuple

IPV4, IPV6 = 32, 128

_LEADING_ZEROS = re.compile(r"(?<![0-9])0+(?=[0-9])")
_FORM = re.compile(r"([0-9a-fA-F:.]{2,64})(?:/([0-9]{1,3}))?")
_MAPPED, _MAPPED_PREFIX = 0xFFFF, 96


def family_name(width: int) -> str:
    return "IPv4" if width == IPV4 else "IPv6"


class Block(NamedTuple):
    """Two blocks either nest or are apart. Blocks sort IPv4 first."""

    width: int
    start: int
    prefix: int

    @classmethod
    def parse(cls, text: str, *, bare_address: bool = False) -> "Block":
        """As lenient as Kubernetes: host bits, leading zeros and IPv4 mapped into IPv6."""
        form = _FORM.fullmatch(text)
        if not form or not (form[2] or bare_address):
            raise ValueError(f"{text!r} is not a CIDR")
        try:
            if ":" in form[1]:
                width, packed = IPV6, ipaddress.IPv6Address(form[1]).packed
            else:
                width, packed = (
                    IPV4,
                    socket.inet_pton(socket.AF_INET, _LEADING_ZEROS.sub("", form[1])),
                )
        except (ValueError, OSError):
            raise ValueError(f"{text!r} is not a CIDR") from None
        address, prefix = int.from_bytes(packed), int(form[2] or width)
        if prefix > width:
            raise ValueError(f"{text!r} is not a CIDR")
        if address >> IPV4 == _MAPPED and prefix >= _MAPPED_PREFIX:
            width, address, prefix = IPV4, address % 2**IPV4, prefix - _MAPPED_PREFIX
        return cls(width, address, width).widened(prefix)

    @property
    def size(self) -> int:
        return 1 << (self.width - self.prefix)

    @property
    def end(self) -> int:
        """The first address after the block."""
        return self.start + self.size

    @property
    def family(self) -> str:
        return family_name(self.width)

    def widened(self, prefix: int) -> "Block":
        """The block with that prefix length which holds this one."""
        host_bits = self.width - prefix
        return Block(self.width, self.start >> host_bits << host_bits, prefix)

    def contains(self, other: "Block") -> bool:
        return (
            self.width == other.width
            and self.prefix <= other.prefix
            and not (self.start ^ other.start) >> (self.width - self.prefix)
        )

    def overlaps(self, other: "Block") -> bool:
        shared_bits = min(self.prefix, other.prefix)
        return self.width == other.width and not (self.start ^ other.start) >> (
            self.width - shared_bits
        )

    def address(self, offset: int = 0) -> str:
        if self.width == IPV4:
            return socket.inet_ntoa((self.start + offset).to_bytes(4))
        return str(ipaddress.IPv6Address(self.start + offset))

    def __str__(self) -> str:
        return f"{self.address()}/{self.prefix}"


def supernet(blocks: Sequence[Block]) -> Block:
    """The smallest block that holds all of these, which are of one family."""
    found = blocks[0]
    while not all(map(found.contains, blocks)):
        found = found.widened(found.prefix - 1)
    return found


def parse_valid(texts: Iterable[str]) -> tuple[Block, ...]:
    """The CIDRs and addresses among the texts. Anything else is passed over."""
    blocks = []
    for text in texts:
        try:
            blocks.append(Block.parse(text.strip(), bare_address=True))
        except ValueError:
            continue
    return tuple(blocks)


def parse_list(*values: object) -> tuple[Block, ...]:
    """The same, for settings that separate them with commas or spaces."""
    return parse_valid(" ".join(map(str, values)).replace(",", " ").split())
