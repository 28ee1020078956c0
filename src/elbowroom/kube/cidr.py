"""CIDR blocks as plain integers."""

import contextlib
import ipaddress
import re
import socket
from collections.abc import Iterable, Sequence
from typing import NamedTuple

IPV4, IPV6 = 32, 128

_LEADING_ZEROS = re.compile(r"(?<![0-9])0+(?=[0-9])")
_CIDR = re.compile(r"([0-9a-fA-F:.]{2,64})(?:/([0-9]{1,3}))?")
_MAPPED, _MAPPED_PREFIX = 0xFFFF, 96


def family_name(width: int) -> str:
    return "IPv4" if width == IPV4 else "IPv6"


class Block(NamedTuple):
    """A CIDR. Two blocks either nest or are disjoint. IPv4 blocks sort first."""

    width: int
    start: int
    prefix: int

    @classmethod
    def parse(cls, text: str, *, bare_address: bool = False) -> "Block":
        """Parse a CIDR. Like Kubernetes, accept host bits, leading zeros and IPv4-mapped IPv6."""
        match = _CIDR.fullmatch(text)
        if not match or not (match[2] or bare_address):
            raise ValueError(f"{text!r} is not a CIDR")
        try:
            if ":" in match[1]:
                width, packed = IPV6, ipaddress.IPv6Address(match[1]).packed
            else:
                dotted = _LEADING_ZEROS.sub("", match[1])
                width, packed = IPV4, socket.inet_pton(socket.AF_INET, dotted)
        except (ValueError, OSError):
            raise ValueError(f"{text!r} is not a CIDR") from None
        address, prefix = int.from_bytes(packed), int(match[2] or width)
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
        """Return the block of this prefix length that contains this one."""
        host_bits = self.width - prefix
        return Block(self.width, self.start >> host_bits << host_bits, prefix)

    def contains(self, other: "Block") -> bool:
        return (
            self.width == other.width
            and self.prefix <= other.prefix
            and not (self.start ^ other.start) >> (self.width - self.prefix)
        )

    def overlaps(self, other: "Block") -> bool:
        host_bits = self.width - min(self.prefix, other.prefix)
        return self.width == other.width and not (self.start ^ other.start) >> host_bits

    def address(self, offset: int = 0) -> str:
        if self.width == IPV4:
            return socket.inet_ntoa((self.start + offset).to_bytes(4))
        return str(ipaddress.IPv6Address(self.start + offset))

    def __str__(self) -> str:
        return f"{self.address()}/{self.prefix}"


def supernet(blocks: Sequence[Block]) -> Block:
    """Return the smallest block that contains all the blocks, which must be of one IP family."""
    found = blocks[0]
    while not all(map(found.contains, blocks)):
        found = found.widened(found.prefix - 1)
    return found


def parse_valid(texts: Iterable[str]) -> tuple[Block, ...]:
    """Parse the CIDRs and IP addresses among the texts, and skip anything else."""
    blocks = []
    for text in texts:
        with contextlib.suppress(ValueError):
            blocks.append(Block.parse(text.strip(), bare_address=True))
    return tuple(blocks)


def parse_list(*values: object) -> tuple[Block, ...]:
    """Do as `parse_valid`, for settings that separate their values with commas or spaces."""
    return parse_valid(" ".join(map(str, values)).replace(",", " ").split())
