import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gaborpls import GaborBank, InputError, KernelPCAClassifier, KernelPLSClassifier, gram
from gaborpls._native import simd
from gaborpls._utils.lapack import compute_eigenpairs, run_decomposition
from gaborpls._utils.threads import MAX_THREADS, get_blas_controller, get_thread_count, serial_blas

PRELUDE = """
import multiprocessing, signal, threading
import numpy as np
from gaborpls import Gallery
from gaborpls import GaborBank
from gaborpls import KernelPLS
from gaborpls import KernelPLSClassifier
from gaborpls import gram
from gaborpls._native import simd
from gaborpls._utils.threads import serial_blas

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
rng = np.random.default_rng(0)
"""


def run_script(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | environment)


def get_blas_limits():
    return [blas.get_num_threads() for blas in get_blas_controller().lib_controllers]


@pytest.fixture
def initial_limits():
    if not get_blas_limits():
        pytest.skip("threadpoolctl detects no BLAS library, so there is no limit to check")
    with get_blas_controller().limit(limits=2):
        yield get_blas_limits()


def test_thread_count_follows_n_jobs_and_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "6,2")
    thread_counts = [get_thread_count(n_jobs) for n_jobs in (None, -1, -2, -99, 3, 999)]
    assert thread_counts == [6, 6, 5, 1, 3, MAX_THREADS]
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    assert 1 <= get_thread_count(None) <= os.cpu_count()
    for invalid_n_jobs in 0, 1.5, "2":
        with pytest.raises(InputError, match="n_jobs"):
            get_thread_count(invalid_n_jobs)


def test_environment_variable_selects_the_instruction_set():
    script = "from gaborpls._native import simd; print(simd.get_instruction_set())"
    assert run_script(script, GABORPLS_SIMD="plain").stdout.strip() == "plain"
    with pytest.raises(ValueError, match="This processor runs"):
        simd.set_instruction_set("mmx")


def test_python_threads_can_share_a_model(initial_limits):
    images = np.random.default_rng(0).random((60, 32, 32))
    labels = np.arange(60) % 20
    bank = GaborBank(n_jobs=2)
    shared_model = KernelPLSClassifier(metric="whitened_cosine", n_jobs=2).fit(bank.transform(images), labels)

    def compute_predictions(_):
        features = bank.transform(images)
        thread_local_model = KernelPLSClassifier(n_jobs=2).fit(features, labels)
        return [model.decision_function(features) for model in (shared_model, thread_local_model)]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compute_predictions, range(8)))
    assert_allclose(results, [compute_predictions(0)] * 8, rtol=0, atol=1e-9)
    assert get_blas_limits() == initial_limits


def test_blas_limits_are_restored(initial_limits):
    X = np.random.default_rng(0).random((510, 30))
    gram(X)
    KernelPCAClassifier(n_jobs=1).fit(X, np.arange(510) % 3)
    with pytest.raises(InputError, match="all alike"):
        KernelPCAClassifier().fit(np.ones((9, 2)), np.arange(9) % 3)
    assert get_blas_limits() == initial_limits
    with serial_blas:
        gram(X)
        assert set(get_blas_limits()) == {1}
    assert get_blas_limits() == initial_limits


def test_blas_limits_are_restored_when_threads_enter_and_exit_out_of_order(initial_limits):
    with ThreadPoolExecutor(1) as other_thread:
        other_thread.submit(serial_blas.__enter__).result()
        nested_limits = get_blas_limits()
        with serial_blas:
            other_thread.submit(serial_blas.__exit__).result()
        assert set(nested_limits) == {1}
        assert get_blas_limits() == initial_limits


def test_another_thread_can_set_its_own_limit_after_a_call(initial_limits):
    def get_limits_in_context():
        with get_blas_controller().limit(limits=1):
            return get_blas_limits()

    gram(np.ones((100, 100)))
    with ThreadPoolExecutor(1) as other_thread:
        assert set(other_thread.submit(get_limits_in_context).result()) == {1}


def test_concurrent_eigendecompositions_restore_blas_limits(initial_limits):
    matrices = [gram(np.random.default_rng(0).random((order, 9))) for order in (500, 700)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compute_eigenpairs, matrices, [1, 1]))
    assert get_blas_limits() == initial_limits


def test_background_decomposition_sets_its_own_limit_and_propagates_errors(initial_limits):
    matrix = np.zeros((500, 500))
    assert set(run_decomposition(lambda _: get_blas_limits(), matrix, 1)) == {1}
    with serial_blas:
        assert run_decomposition(lambda _: get_blas_limits(), matrix, 2) == initial_limits
        assert set(get_blas_limits()) == {1}
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        run_decomposition(np.linalg.inv, matrix, 1)
    assert get_blas_limits() == initial_limits


def test_a_forked_child_gives_the_same_result():
    result = run_script(
        PRELUDE
        + """
images = rng.random((90, 32, 32))

def compute_predictions():
    features = GaborBank(n_jobs=2).transform(images)
    model = KernelPLSClassifier(n_jobs=2).fit(features, np.arange(90) % 30)
    return model.decision_function(features)

def hold_blas_limit():
    with serial_blas:
        entered.set()
        done.wait()

expected = compute_predictions()
entered = threading.Event()
done = threading.Event()
threading.Thread(target=hold_blas_limit, daemon=True).start()
entered.wait()
with multiprocessing.get_context("fork").Pool(1) as pool:
    distances = pool.apply_async(compute_predictions).get(60)
done.set()
print(np.array_equal(distances, expected), np.array_equal(compute_predictions(), expected))
"""
    )
    assert result.stdout.split() == ["True"] * 2, result.stderr


# Each call would take far longer than the timeout, in little memory.
LONG_CALLS = {
    "gabor": "bank = GaborBank(8, 128, downsample=(256, 256)); X = np.zeros((4000, 256, 256), np.uint8)\n"
    "bank.transform(X[:1]); call = lambda: bank.transform(X)",
    "gram": "X = np.ones((6000, 20_000), np.int8); simd.set_instruction_set('plain'); call = lambda: gram(X, n_jobs=1)",
    "search": "X = rng.random((200_000, 50), np.float32); gallery = Gallery('l1').add(X, np.arange(len(X)))\n"
    "call = lambda: gallery.search(X)",
    "fit": "X = rng.random((2500, 50)); call = lambda: KernelPLS(2400, 'rbf', n_jobs=1).fit(X, np.eye(2500))",
}


@pytest.mark.parametrize("setup", LONG_CALLS.values(), ids=LONG_CALLS)
def test_sigint_interrupts_a_long_call(setup):
    script = f"""{PRELUDE}{setup}
try:
    print("started", flush=True)
    call()
except KeyboardInterrupt:
    print("stopped", gram([[2.0]], kernel="linear").item())
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(0.7)
            child.send_signal(signal.SIGINT)
            output, _ = child.communicate(timeout=10)
        finally:
            child.kill()
    assert (output, child.returncode) == ("stopped 4.0\n", 0)


INTERRUPT_PRELUDE = """
import atexit, os, sys
from gaborpls._utils.lapack import run_decomposition

def interrupt_decomposition(order, n_jobs):
    def decompose_with_interrupt(matrix):
        threading.Timer(0.1, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]).start()
        return np.linalg.eigh(matrix)

    try:
        run_decomposition(decompose_with_interrupt, rng.random((order, order)), n_jobs)
    except KeyboardInterrupt:
        print("stopped")
"""


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_python_exits_normally_while_a_background_decomposition_runs(n_jobs):
    script = f"atexit.register(print, 'cleanup'); interrupt_decomposition(4000, {n_jobs}); sys.exit(7)"
    result = run_script(PRELUDE + INTERRUPT_PRELUDE + script)
    assert (result.stdout.split(), result.returncode) == (["stopped", "cleanup"], 7), result.stderr


def test_exit_waits_for_the_decomposition_where_it_cannot_skip_destructors():
    script = f"""import atexit, threading
atexit.register(lambda: print(threading.active_count()))  # runs after the package's hook
{PRELUDE}{INTERRUPT_PRELUDE}
from gaborpls._native import openmp
openmp.skip_destructors = lambda: False
interrupt_decomposition(2500, 2)
"""
    result = run_script(script)
    assert (result.stdout.split(), result.returncode) == (["stopped", "1"], 0), result.stderr


def test_fitting_and_forking_succeed_while_a_background_decomposition_runs():
    result = run_script(
        PRELUDE
        + INTERRUPT_PRELUDE
        + """
X = rng.random((600, 200))

def compute_predictions():
    return KernelPLS(150, "rbf").fit(X, X).predict(X)

expected = compute_predictions()
interrupt_decomposition(3000, 2)
print(np.allclose(compute_predictions(), expected), flush=True)
if not os.fork():
    os._exit(7)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    )
    assert (result.stdout.split(), result.returncode) == (["stopped", "True", "7"], 0), result.stderr
