"""What the writer and the reader of Model Library Format must agree on."""

from pathlib import PurePosixPath

FORMAT_VERSION = 7
METADATA = PurePosixPath("metadata.json")
SOURCES = PurePosixPath("codegen/host/src")
HEADERS = PurePosixPath("codegen/host/include")
TIME_FORMAT = "%Y-%m-%d %H:%M:%SZ"
