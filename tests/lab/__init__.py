"""A small GPU cluster on one Linux machine. See docs/lab.md."""
