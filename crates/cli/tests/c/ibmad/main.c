#include "probe.h"

static uint64_t state;

void seed(int value)
{
	state = value;
}

void fill(void *bytes, size_t size)
{
	for (uint8_t *byte = bytes; size--; byte++) {
		state = state * 6364136223846793005u + 1442695040888963407u;
		*byte = state >> 56;
	}
}

void show(const char *label, const void *bytes, size_t size)
{
	printf("%s ", label);
	for (const uint8_t *byte = bytes; size--; byte++)
		printf("%02x", *byte);
	putchar('\n');
}

int main(int argc, char **argv)
{
	if (argc != 2)
		return 2;
	if (!strcmp(argv[1], "fields"))
		probe_fields();
	else if (!strcmp(argv[1], "dumps"))
		probe_dumps();
	else
		probe_calls();
	return 0;
}
