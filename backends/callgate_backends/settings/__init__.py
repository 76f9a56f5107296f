"""The settings backend.

tools  what an agent can call, and where the values are kept
names  which names may be set, and which are secrets; no I/O
masks  hiding secrets in what a program prints or answers; no I/O
"""
