"""Accounts, their credentials and their quotas."""
