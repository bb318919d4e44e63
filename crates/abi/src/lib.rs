//! rdma-core's C ABI over the softverbs adapter.
