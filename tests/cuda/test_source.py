"""What must survive the way from TIR to CUDA C++."""

import numpy as np

from layoutc.ir import Arg, Builder, DType
from layoutc.ops import Elementwise
from tests.support import compiled

FACTORS = 2.0**-53, -1.2345678901234567e-9, 0.1, np.pi / 30, 1e300, 5e-324


def test_float64_literals_keep_every_bit(cuda):
    builder = Builder()
    x = builder.input("x", (1,), DType.f64)
    products = {str(factor): builder.add(Elementwise(Arg(0) * factor), x) for factor in FACTORS}
    results = compiled(builder.finish(products), cuda()).model.run({"x": np.ones(1)})
    assert tuple(result.item() for result in results.values()) == FACTORS
