"""OpenMP availability, and the handling of native threads at fork and at exit."""
from parallel cimport HAS_OPENMP, pause_threads

cdef extern from *:
    """
    #include <stdio.h>
    #include <stdlib.h>
    #ifdef __GLIBC__
    static void exit_immediately(int status, void *unused) { fflush(NULL); _Exit(status); }
    #define register_immediate_exit() (on_exit(exit_immediately, NULL) == 0)
    #else
    #define register_immediate_exit() 0
    #endif
    """
    bint register_immediate_exit()

OPENMP = HAS_OPENMP


def release_threads():
    pause_threads()


def skip_destructors():
    """End the process as soon as Python has shut down, as an uncaught Ctrl-C does, but with its exit code.

    Returns whether the exit handler was registered: only glibc passes the exit code to a handler.
    """
    return register_immediate_exit()
