"""What a file's name says of its kind."""

IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".pgm", ".ppm", ".pbm"),
    *(".bmp", ".gif", ".tif", ".tiff", ".webp", ".jfif", ".avif"),
)
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts")
# Pictures and films that a user may well take for part of the data.
UNREAD_SUFFIXES = (
    *(".heic", ".heif", ".jxl", ".jp2", ".j2k", ".jpe", ".pnm", ".tga", ".svg", ".psd", ".pdf"),
    *(".dcm", ".dicom", ".nii", ".nrrd", ".mha", ".svs", ".exr", ".hdr", ".pfm", ".fits"),
    *(".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"),
    *(".wmv", ".flv", ".3gp", ".ts", ".m2ts", ".ogv", ".mxf", ".h264", ".bag"),
)


def is_litter(name: str) -> bool:
    """What file managers leave behind, and hidden files."""
    return name.startswith(".") or name == "__MACOSX"
