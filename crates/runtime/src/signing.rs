//! `scabbard skill sign` and `scabbard skill verify`, and the same for single files.
