"""Forks, previews, comparisons, counterfactuals, rehearsals and the red team."""
