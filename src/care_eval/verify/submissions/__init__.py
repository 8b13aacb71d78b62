"""Submissions to a leaderboard: the config, submission.json, and the evidence that decides its tier."""
