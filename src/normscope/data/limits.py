"""The largest inputs that are read. Each is well above what real data sets need."""

MOST_PIXELS = 150_000_000  # Per image. Pillow's own limit is a little higher.
LONGEST_LINE = 2**22  # Bytes, in a table or a list.
LONGEST_FEATURE_LINE = 2**26  # 100 regions of 2048 features take about 2^20.
MOST_UNPACKED_BYTES = 200 * 10**9  # The bottom-up features come to about 50 GB.
MOST_ARCHIVED_FILES = 5_000_000
HIGHEST_COMPRESSION = 200  # Of an archive that unpacks to over 1 GB.
