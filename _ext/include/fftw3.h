/* pyFFTW's .pxd includes this header but does not ship it. Nothing here links to FFTW, so one type suffices. */
typedef struct { int n, is, os; } fftw_iodim;
