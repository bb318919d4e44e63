//! What softverbs needs from Linux.
