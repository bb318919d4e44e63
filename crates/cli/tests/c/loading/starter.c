/*
 * Clears its environment, and then runs a line of shell in one of the C library's ways.
 *
 *   starter WAY LINE
 *
 * The shell gets the arguments 1 to 9, which are more than the registers hold, and GIVEN=yes.
 */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHELL "/bin/sh"
#define ARGUMENTS "sh", "-c", line, "sh", "1", "2", "3", "4", "5", "6", "7", "8", "9", NULL
#define IS(name) (!strcmp(way, name))

static char *way, *line, *given[] = {"GIVEN=yes", NULL};
static volatile bool may_allocate = true;

void *__libc_malloc(size_t);

void *malloc(size_t size)
{
	if (!may_allocate)
		abort();
	return __libc_malloc(size);
}

/* Returns if the way is another. */
static void replace_process(void)
{
	char *argv[] = {ARGUMENTS};

	if (IS("execve") || IS("vfork") || IS("handler"))
		execve(SHELL, argv, given);
	else if (IS("execv"))
		execv(SHELL, argv);
	else if (IS("execvp"))
		execvp("sh", argv);
	else if (IS("execvpe"))
		execvpe("sh", argv, given);
	else if (IS("execl"))
		execl(SHELL, ARGUMENTS);
	else if (IS("execlp"))
		execlp("sh", ARGUMENTS);
	else if (IS("execle"))
		execle(SHELL, ARGUMENTS, given);
	else if (IS("execveat"))
		execveat(open("/bin", O_PATH), "sh", argv, given, 0);
	else if (IS("fexecve"))
		fexecve(open(SHELL, O_RDONLY), argv, given);
	else if (IS("SYS_execve"))
		syscall(SYS_execve, SHELL, argv, given);
	else if (IS("SYS_execveat"))
		syscall(SYS_execveat, open(SHELL, O_PATH), "", argv, given, AT_EMPTY_PATH);
}

static void on_signal(__attribute__((unused)) int number) { replace_process(); }

static int run_in_shell(void)
{
	char *whole;
	FILE *output;

	if (asprintf(&whole, "set 1 2 3 4 5 6 7 8 9; %s", line) < 0)
		err(1, "asprintf");
	if (IS("system"))
		return system(whole);
	if (!(output = popen(whole, "r")))
		err(1, "popen");
	for (int byte; (byte = getc(output)) != EOF;)
		putchar(byte);
	return pclose(output);
}

static int run_in_child(void)
{
	char *argv[] = {ARGUMENTS};
	int status;
	pid_t child;

	if (IS("posix_spawn")) {
		posix_spawn(&child, SHELL, NULL, NULL, argv, given);
	} else if (IS("posix_spawnp")) {
		posix_spawnp(&child, "sh", NULL, NULL, argv, given);
	} else if (!IS("vfork")) {
		errx(1, "%s failed", way);
	} else if (!vfork()) {
		replace_process();
		_exit(1);
	}
	return wait(&status) < 0 ? -1 : status;
}

int main(__attribute__((unused)) int argc, char **argv)
{
	stack_t stack = {.ss_sp = malloc(SIGSTKSZ + 16384), .ss_size = SIGSTKSZ + 16384};
	struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK};

	way = argv[1];
	line = argv[2];
	/* A program that sets its title in ps overwrites the strings. */
	for (char **entry = environ; *entry; entry++)
		memset(*entry, 0, strlen(*entry));
	if (clearenv() || putenv(*given) || sigaltstack(&stack, NULL) || sigaction(SIGUSR1, &action, NULL))
		err(1, "set-up");
	if (execl("/nonexistent", ARGUMENTS) != -1)
		errx(1, "execl did not fail");
	if (IS("system") || IS("popen"))
		return WEXITSTATUS(run_in_shell());
	may_allocate = false;
	if (IS("handler"))
		raise(SIGUSR1);
	if (!IS("vfork"))
		replace_process();
	return WEXITSTATUS(run_in_child());
}
