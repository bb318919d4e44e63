//! The InfiniBand transport's rules, with no I/O.
