"""Prefixes, what refers to them, and the rule for dead storage."""

from fairgpu.zombies.wording import format_size as format_size
