"""The largest inputs that pgma takes. Anything larger is refused before work begins."""

MAX_PIXELS = 150_000_000
MAX_EXAMPLES = 100  # for one target
MAX_TARGETS = 254  # a palette PNG has 256 values, with 0 for background and 255 for void
MAX_ZOOM = 16
