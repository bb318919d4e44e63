//! The softverbs adapter.
