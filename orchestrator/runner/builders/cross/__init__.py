"""`builder = "cross"`: wheels for macOS, Windows and other processors, built on Linux."""
