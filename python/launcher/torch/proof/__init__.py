"""What a call reads and changes, and so whether its Python may be skipped."""
