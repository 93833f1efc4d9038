"""The two file formats: saved graphs and exported libraries. See docs/file-formats.md."""
