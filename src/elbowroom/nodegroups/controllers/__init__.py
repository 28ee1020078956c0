"""Reconciles NodeGroups, whichever provider they use."""
