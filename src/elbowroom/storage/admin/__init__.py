"""The `elbowroom disks` commands. Each one can be run again after an interruption."""
