"""Caches that a test fills by hand, with no server behind them."""

import itertools

from elbowroom.kube import meta

_versions = itertools.count(1)


def put(cache, manifest):
    """Store the manifest as a watch would. One name keeps one UID."""
    item = meta.convert(manifest, cache.query.resource.type)
    item.metadata.uid = item.uid or f"{cache.query.resource.kind}/{item.key}"
    item.metadata.resource_version = str(next(_versions))
    cache.assume(item)
    return item
