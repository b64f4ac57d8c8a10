"""From Quantize and Dequantize pairs, and from signs, to products of few bits."""
