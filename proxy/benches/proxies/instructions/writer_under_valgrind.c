/*
 * A library for LD_PRELOAD that restarts shmeter's writer processes under valgrind. The master and the reader
 * run as usual. Valgrind takes its other options from the variable VALGRIND_OPTS.
 *
 * `valgrind --trace-children=yes` cannot do this. The master starts each worker by running /proc/self/exe, and
 * in a process under valgrind that path leads to valgrind itself.
 */

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* glibc calls a constructor before main, and passes it the program's arguments. */
__attribute__((constructor)) static void restart_writer_under_valgrind(int argc, char **argv) {
    int is_writer = argc == 3 && strcmp(argv[1], "worker") == 0 && strcmp(argv[2], "writer") == 0;
    if (!is_writer) {
        return;
    }

    /* Otherwise the restarted writer would load this library, and restart again. */
    unsetenv("LD_PRELOAD");

    /* The process keeps its id and its standard input, which is its channel to the master. */
    char program[PATH_MAX];
    if (realpath("/proc/self/exe", program) != NULL) {
        execlp("valgrind", "valgrind", "--tool=callgrind", program, "worker", "writer", (char *)NULL);
    }
    perror("cannot run the writer under valgrind");
    _exit(EXIT_FAILURE);
}
