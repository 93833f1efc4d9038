"""Scheduled TIR for the CPU. Each kernel is made from a template that holds no layer's sizes."""
