"""Building graphs: what frontends, gradients and training all compose from the ops."""
