"""Loads policy files and decides calls. Deciding reads no clock, file or socket, a remote OPA server aside."""
