"""Caffe nets as they train: with parameters, dropout, batch statistics and losses."""
