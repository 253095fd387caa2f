"""`badgrad watch COMMAND`: the process that starts the command and reports. It needs no torch."""
