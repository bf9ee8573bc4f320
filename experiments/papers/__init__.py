"""Reproduction of published tables (`task=reproduce`) and the comparison of training methods (`task=compare`)."""
