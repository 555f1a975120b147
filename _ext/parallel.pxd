# OpenMP wrappers, which also build without OpenMP, and Ctrl-C handling for loops that run without the GIL.
from libc.time cimport CLOCKS_PER_SEC, clock, clock_t

cdef extern from * nogil:
    """
    #ifdef _OPENMP
    #include <omp.h>
    #define HAS_OPENMP 1
    #else
    #define HAS_OPENMP 0
    #define omp_get_thread_num() 0
    #define omp_pause_resource_all(kind) 0
    #endif
    #define pause_threads() ((void)omp_pause_resource_all(omp_pause_hard))
    """
    bint HAS_OPENMP
    int get_thread_index "omp_get_thread_num"()
    void pause_threads()

cdef extern from "Python.h":
    int run_signal_handlers "PyErr_CheckSignals"() noexcept
    void *raise_if_interrupted "PyErr_Occurred"() except *


cdef struct InterruptState:
    clock_t last_poll_time
    bint is_interrupted


cdef inline bint poll_interrupt(InterruptState *state) noexcept nogil:
    """Return whether a signal handler has raised. Call `raise_if_interrupted` after the loop."""
    cdef clock_t poll_interval = CLOCKS_PER_SEC // 10
    if get_thread_index() == 0 and not state.is_interrupted and clock() - state.last_poll_time > poll_interval:
        state.last_poll_time = clock()
        with gil:
            state.is_interrupted = run_signal_handlers() != 0
    return state.is_interrupted


cdef inline InterruptState create_interrupt_state() noexcept nogil:
    return InterruptState(clock(), False)


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b
