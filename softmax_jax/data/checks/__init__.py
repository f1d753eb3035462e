"""Signs that data will mislead. Each becomes a note that names its column."""
