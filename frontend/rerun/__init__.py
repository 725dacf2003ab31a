"""Running a function's own Python again, with its ops gathered into native programs."""
