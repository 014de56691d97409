"""Tests what `locate` infers, in rehearsed forks beside controls."""
