"""Generates nets and solvers with caffe.NetSpec, and their first weights."""
