import subprocess
import sys

# In a process of its own, where no other test has compiled anything.
SCRIPT = """
import gc
from numba.core.dispatcher import Dispatcher
from beatknn.knn.grid.settings import DISTANCES, Grid
from beatknn.knn.grid.tuning import warm_up
from tests.knn.problems import messy, smooth, tune

def compiled():
    kernels = (each for each in gc.get_objects() if isinstance(each, Dispatcher))
    return {(kernel.__name__, str(types)) for kernel in kernels for types in kernel.signatures}

warm_up()
before = compiled()
for problem in messy(300), messy(300, 0, grouped=True), smooth(400, 2, 0), smooth(60, 100), smooth(30, 2):
    tune(problem)
tune(messy(), Grid(p=(2.5,), distance=DISTANCES, feature_weights=("learned",)), metric="balanced_accuracy", sample=20)
assert compiled() == before, compiled() - before
"""


def test_no_job_waits_for_a_kernel_that_the_warm_up_left_out(pytestconfig):
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=pytestconfig.rootpath, check=True)
