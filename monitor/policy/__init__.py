"""The rules that decide labels and verdicts. They read and write through `store`."""
