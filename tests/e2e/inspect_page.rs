//! The page that `--format html` prints, in a real Chromium.
