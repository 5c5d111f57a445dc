"""Whole jobs that join core, iac and client. They print nothing."""
