"""One reader per file format. Each gives a Source: a length and indexable rows."""

from palix.data.sources.base import Row, Source
from palix.data.sources.coco import CocoCaptions, CocoInstances, Lvis
from palix.data.sources.flickr8k import Flickr8k
from palix.data.sources.manifests import Csv, JsonLines, JsonList, PlainText
from palix.data.sources.opening import open_source
from palix.data.sources.tables import InMemory, Parquet

__all__ = [
    "CocoCaptions",
    "CocoInstances",
    "Csv",
    "Flickr8k",
    "InMemory",
    "JsonLines",
    "JsonList",
    "Lvis",
    "Parquet",
    "PlainText",
    "Row",
    "Source",
    "open_source",
]
