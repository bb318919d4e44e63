//! The structures that softverbs processes share.
