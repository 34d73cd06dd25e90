// Read for one architecture only.
