/* Prints its process id, and then the number of each signal that it gets. It ends when none comes. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
	const int numbers[] = {SIGINT, SIGTERM, SIGUSR1, SIGCONT, SIGWINCH};
	const struct timespec patience = {.tv_sec = 30};
	sigset_t set;

	sigemptyset(&set);
	for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
		sigaddset(&set, numbers[i]);
	sigprocmask(SIG_BLOCK, &set, NULL);
	dprintf(STDOUT_FILENO, "%d\n", getpid());
	for (int number; (number = sigtimedwait(&set, NULL, &patience)) > 0 || errno == EINTR;)
		if (number > 0)
			dprintf(STDOUT_FILENO, "%d\n", number);
	return 1;
}
