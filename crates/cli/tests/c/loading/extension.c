/* Uses RDMA only through another library, so glibc comes before rdma-core among its dependencies. */
void describe(void);

void report(void) { describe(); }
