"""Probes watch a call's events, and each gathers one kind of evidence."""
