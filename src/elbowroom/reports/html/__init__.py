"""`-o html`: one self-contained page, which runs no script and fetches nothing."""
