/* Uses RDMA only through another library, so the C library comes before rdma-core among its dependencies. */
void describe(void);

void report(void) { describe(); }
