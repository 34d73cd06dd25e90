//! `shrink` on zips as real tools write them, and what `inspect` says of kernel files.
