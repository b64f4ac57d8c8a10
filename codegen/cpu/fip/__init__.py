"""GEMMs by the fast inner product, for CPUs whose adders work beside their multipliers."""
