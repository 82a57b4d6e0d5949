"""Stencils, triangles, sparse rows and loops, in f64. Most follow PolyBench or NPBench.

No system may change its inputs, so one that works in place starts with a copy.
"""

from benchmarks.sets.science.linear_algebra import Cholesky, SparseProduct, Syrk, TriangularSolve
from benchmarks.sets.science.loops import FloydWarshall, Mandelbrot, NBody, RungeKutta
from benchmarks.sets.science.stencils import HorizontalDiffusion, Jacobi

ROWS = [
    Jacobi(),
    HorizontalDiffusion(),
    FloydWarshall(),
    Syrk(),
    TriangularSolve(),
    Cholesky(),
    SparseProduct(),
    NBody(),
    Mandelbrot(),
    RungeKutta(),
]
